# A whole Prometheus configuration, or two entries for your own. Paths start at this file's folder.

rule_files:
  - traind.rules.yml

scrape_configs:
  - job_name: traind # the alert rules select this name
    scrape_interval: 15s
    authorization:
      credentials_file: traind.token # a copy of STATE/token.readonly
    static_configs:
      - targets: ["127.0.0.1:8470"]
    # For a daemon with --tls-cert:
    # scheme: https
