/* GnuTLS credentials, counted by reference. */
#include "api/certificate.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"

struct certificate {
    gnutls_certificate_credentials_t credentials;
    size_t references;
};

/* GnuTLS would say neither which file it cannot read nor why. */
static bool check_readable(const char *path, struct error *error) {
    int fd;
    if (!file_open(path, &fd, error))
        return false;
    close(fd);
    return true;
}

struct certificate *certificate_open(const char *chain_path, const char *key_path,
                                     struct error *error) {
    if (!check_readable(chain_path, error) || !check_readable(key_path, error))
        return NULL;
    struct certificate *certificate = memory_new(1, sizeof *certificate);
    certificate->references = 1;
    int status = gnutls_certificate_allocate_credentials(&certificate->credentials);
    if (status >= 0)
        status = gnutls_certificate_set_x509_key_file(certificate->credentials, chain_path,
                                                      key_path, GNUTLS_X509_FMT_PEM);
    if (status >= 0)
        return certificate;
    error_set(error, ERROR_CORRUPT, "cannot use the certificate %s with the key %s: %s", chain_path,
              key_path, gnutls_strerror(status));
    certificate_close(certificate);
    return NULL;
}

struct certificate *certificate_present(struct certificate *certificate, gnutls_session_t session) {
    /* If this fails, so does the handshake. */
    (void)gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, certificate->credentials);
    certificate->references++;
    return certificate;
}

void certificate_close(struct certificate *certificate) {
    if (!certificate || --certificate->references > 0)
        return;
    if (certificate->credentials)
        gnutls_certificate_free_credentials(certificate->credentials);
    free(certificate);
}
