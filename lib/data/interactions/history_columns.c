/* Guesses the user, item and time columns of a table of interactions. Each column gets a rank for
 * each role from the words in its name, and the best rank wins. The choice is a guess if that rank
 * is low, or if two columns share it. */
#include "data/interactions/history_columns.h"

#include <ctype.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    WORDS_MAX = 8, /* only the last words of a longer name count */
    WORD_MAX_BYTES = 32,
};

/* Each list has a space on both sides of every word. */
static const struct role_nouns {
    const char *own, *synonyms;
    const char *related; /* nouns that are accepted if there is nothing better */
} nouns[] = {
    [ROLE_USER] =
        {" user ",
         " account buyer client consumer cust customer guest learner listener member "
         "person player reader reviewer shopper student subscriber uid usr viewer visitor ",
         " basket cart cookie device household invoice order playlist profile session "
         "visit "},
    [ROLE_ITEM] =
        {" item ",
         " anime app article asin beer book business content course film game goods hotel "
         "iid isbn job joke listing movie news offer place poi post prod product recipe "
         "restaurant sku song stock track venue video ",
         " ad album artist episode exercise location page question show title url "},
};

static const char id_words[] = " id ids uuid guid key code no nr num number idx hash ";
static const char name_words[] = " name title ";
static const char row_words[] = " id index idx row unnamed ";
/* Other things than users and items that have ids and times. */
static const char event_words[] = " action click create created event interaction log order "
                                  "purchase rating record review row start transaction visit ";
static const char attribute_words[] = " action age behavior behaviour brand category city country "
                                      "event gender genre genres status tag text type ";
static const char measure_words[] = " amount count counts duration label liked plays price qty "
                                    "quantity ratio rating ratings score stars value weight ";

static const char exact_time_words[] = " timestamp datetime unix unixtime epoch ts ";
static const char vague_time_words[] = " when day dt dat created ";
static const char later_time_words[] = " end updated update modified last ";
static const char duration_words[] = " average avg dwell elapsed duration listen listening play "
                                     "playing read reading run spent stay total view viewing wait "
                                     "watch watching ";
/* Words for the dates of a user or an item, and not of an interaction. */
static const char other_time_words[] = " birth birthdate expiry join joined launch publication "
                                       "publish published registered registration release released "
                                       "signup upload zone timezone ";

/* From worst to best. */
enum name_rank {
    UNFIT,
    MEASURE,    /* rating */
    ROW_NUMBER, /* id, index */
    ATTRIBUTE,  /* user_age, event_id */
    UNKNOWN,    /* what */
    MENTION,    /* item_ref */
    SOME_ID,    /* candidate_id */
    RELATED,    /* session_id. From here on, a choice is no guess. */
    NAMED,      /* product_name */
    QUALIFIED,  /* parent_asin */
    SYNONYM,    /* product */
    SYNONYM_ID, /* product_id */
    OWN,        /* item */
    OWN_ID,     /* item_id */
};

enum time_rank {
    TIME_UNPROVEN = UNFIT + 1, /* watch_time */
    TIME_VAGUE,                /* when, session_time */
    TIME_LATER,                /* updated_at */
    TIME_OF_DAY, /* time, which beside a date may be just that. From here on, names suffice. */
    TIME_PLAIN,  /* order_date */
    TIME_EXACT,  /* timestamp */
};

struct name_words {
    char items[WORDS_MAX][WORD_MAX_BYTES];
    size_t count;
};

static bool is_in(const char *vocabulary, const char *word) {
    return strstr(vocabulary, key_path(" %s ", word).text) != NULL;
}

/* In the singular or the plural. */
static bool is_noun_in(const char *vocabulary, const char *word) {
    return is_in(vocabulary, word) ||
           (text_ends_with(word, "s") &&
            is_in(vocabulary, key_path("%.*s", (int)strlen(word) - 1, word).text));
}

static bool is_noun_of(enum role role, const char *word) {
    return is_noun_in(nouns[role].own, word) || is_noun_in(nouns[role].synonyms, word) ||
           is_noun_in(nouns[role].related, word);
}

static bool has_word_in(const char *vocabulary, const struct name_words *words) {
    for (size_t i = 0; i < words->count; i++)
        if (is_in(vocabulary, words->items[i]))
            return true;
    return false;
}

static void add_word(struct name_words *words, const char *start, size_t length) {
    if (words->count == WORDS_MAX)
        memmove(words->items, words->items + 1, --words->count * sizeof words->items[0]);
    char *word = words->items[words->count++];
    text_format(word, WORD_MAX_BYTES, "%.*s", (int)size_min(length, WORD_MAX_BYTES), start);
    for (; *word; word++)
        *word = (char)tolower((unsigned char)*word);
}

/* Makes two words of "userid" and "productname". */
static void add_compound(struct name_words *words, const char *start, size_t length) {
    add_word(words, start, length);
    char word[WORD_MAX_BYTES];
    memcpy(word, words->items[words->count - 1], sizeof word);
    for (size_t at = 1; at < strlen(word); at++) {
        const struct key_path noun = key_path("%.*s", (int)at, word);
        if ((is_in(id_words, word + at) || is_in(name_words, word + at)) &&
            (is_noun_of(ROLE_USER, noun.text) || is_noun_of(ROLE_ITEM, noun.text))) {
            words->items[words->count - 1][at] = '\0';
            add_word(words, word + at, strlen(word + at));
            return;
        }
    }
}

/* Splits a name into words at anything but a letter, and at a capital as in "reviewDate". A type
 * after a colon, as in "user_id:token", is not part of the name. */
static struct name_words words_of(const char *name) {
    struct name_words words = {0};
    const unsigned char *at = (const unsigned char *)name;
    while (*at && *at != ':') {
        size_t length = 0;
        while (isalpha(at[length]) && !(length && islower(at[length - 1]) && isupper(at[length])))
            length++;
        if (length)
            add_compound(&words, (const char *)at, length);
        at += size_max(length, 1);
    }
    return words;
}

/* For a name without "time", "date" or the like as a word of its own. */
static int rank_vague_time(const struct name_words *words) {
    const char *last = words->items[words->count - 1];
    if (text_ends_with(last, "time") || text_ends_with(last, "date") || text_after(last, "time"))
        return is_in(" timestep eventtime ", last) ? TIME_VAGUE : TIME_UNPROVEN;
    return words->count <= 2 && is_in(vague_time_words, last) ? TIME_VAGUE : UNFIT;
}

static int rank_time(const struct name_words *words) {
    if (words->count == 0 || has_word_in(other_time_words, words))
        return UNFIT;
    const char *last = words->items[words->count - 1];
    const bool is_exact = has_word_in(exact_time_words, words) || text_ends_with(last, "timestamp");
    const bool is_date = has_word_in(" date ", words) || (words->count > 1 && is_in(" at ", last));
    if (!is_exact && !is_date && !has_word_in(" time ", words))
        return rank_vague_time(words);
    if (has_word_in(later_time_words, words))
        return TIME_LATER;
    if (is_exact || is_date)
        return is_exact ? TIME_EXACT : TIME_PLAIN;
    if (has_word_in(duration_words, words))
        return TIME_UNPROVEN;
    return words->count == 1 || has_word_in(event_words, words) ? TIME_OF_DAY : TIME_VAGUE;
}

/* For a name that is not the role's noun. */
static enum name_rank rank_other(const struct name_words *words, enum role role, bool is_id) {
    bool mentions = false, is_others = false;
    for (size_t i = 0; i < words->count; i++) {
        mentions |= is_noun_of(role, words->items[i]);
        is_others |= is_noun_of(role == ROLE_USER ? ROLE_ITEM : ROLE_USER, words->items[i]);
    }
    if (words->count == 1 && is_in(row_words, words->items[0]))
        return ROW_NUMBER;
    const bool is_attribute = is_others || has_word_in(attribute_words, words);
    if (is_id)
        return is_attribute || has_word_in(event_words, words) ? ATTRIBUTE : SOME_ID;
    if (has_word_in(measure_words, words) || rank_time(words) != UNFIT)
        return MEASURE;
    if (is_attribute)
        return ATTRIBUTE;
    return mentions ? MENTION : UNKNOWN;
}

/* The noun is the last word, apart from an "id" or a "name" on either side. */
static enum name_rank rank_entity(const struct name_words *words, enum role role) {
    if (words->count == 0)
        return UNKNOWN;
    const char *last = words->items[words->count - 1];
    const bool several = words->count > 1, id_last = several && is_in(id_words, last);
    const bool is_id = id_last || (several && strcmp(words->items[0], "id") == 0);
    const bool is_name = several && is_in(name_words, last);
    const char *noun = words->items[words->count - 1 - (id_last || is_name)];
    if (!is_noun_of(role, noun) || has_word_in(measure_words, words))
        return rank_other(words, role, is_id);
    if (is_noun_in(nouns[role].related, noun))
        return RELATED;
    if (is_name)
        return NAMED;
    if (words->count > 1U + is_id)
        return is_id || !is_noun_in(nouns[role].own, noun) ? QUALIFIED : MENTION;
    if (is_noun_in(nouns[role].own, noun))
        return is_id ? OWN_ID : OWN;
    return is_id ? SYNONYM_ID : SYNONYM;
}

struct column_candidate {
    const char *name;
    size_t index;
    int rank;
    bool is_tied;
};

static bool is_taken(const struct column_choice *choice, const char *name) {
    for (size_t role = 0; role < ROLES; role++)
        if (choice->names[role] && strcasecmp(choice->names[role], name) == 0)
            return true;
    return false;
}

/* Returns the first unassigned column of the highest rank, among those that follow `after` in that
 * order. `after` may be NULL. */
static struct column_candidate best_for(enum role role, const struct column_choice *choice,
                                        const struct table *header,
                                        const struct column_candidate *after) {
    struct column_candidate best = {0};
    for (size_t i = 0; i < header->column_count; i++) {
        const char *name = header->columns[i].name;
        const struct name_words words = words_of(name);
        const int rank = role == ROLE_TIME ? rank_time(&words) : (int)rank_entity(&words, role);
        if (is_taken(choice, name) ||
            (after && (rank > after->rank || (rank == after->rank && i <= after->index))))
            continue;
        if (rank > best.rank)
            best = (struct column_candidate){name, i, rank};
        else
            best.is_tied |= rank == best.rank;
    }
    return best;
}

/* Without any name to go by, the last column is tried, as that is where logs keep it. */
static void choose_time(struct column_choice *choice, const struct table *header, size_t rejected) {
    struct column_candidate best = best_for(ROLE_TIME, choice, header, NULL);
    const char *last = header->columns[header->column_count - 1].name;
    const struct name_words words = words_of(last);
    if (!best.name && !is_taken(choice, last) && rank_entity(&words, ROLE_ITEM) == UNKNOWN &&
        !has_word_in(other_time_words, &words))
        best = (struct column_candidate){last, header->column_count - 1, TIME_UNPROVEN};
    for (; rejected > 0; rejected--)
        best = best_for(ROLE_TIME, choice, header, &best);
    choice->names[ROLE_TIME] = best.name;
    if (best.rank == TIME_UNPROVEN)
        choice->certainties[ROLE_TIME] = UNPROVEN;
    else if (best.is_tied)
        choice->certainties[ROLE_TIME] = GUESSED;
    else if (best.rank <= TIME_LATER && best.name)
        choice->certainties[ROLE_TIME] = LIKELY;
}

static void choose_entity(struct column_choice *choice, const struct table *header,
                          enum role role) {
    if (choice->names[role])
        return;
    const struct column_candidate best = best_for(role, choice, header, NULL);
    choice->names[role] = best.name;
    /* In "user,content,tweet_id", the id that is not understood may be the better one. */
    const struct column_candidate plain = {.rank = RELATED, .index = SIZE_MAX};
    const bool has_rival =
        best.rank <= SYNONYM && best_for(role, choice, header, &plain).rank == SOME_ID;
    choice->certainties[role] =
        best.rank < RELATED || best.is_tied || has_rival ? GUESSED : CERTAIN;
}

/* Where names say little, the user's column is taken to come before the item's. */
static void order_guesses(struct column_choice *choice, const struct table *header) {
    const char *user = choice->names[ROLE_USER], *item = choice->names[ROLE_ITEM];
    if (user && item && table_find(header, item) < table_find(header, user)) {
        choice->names[ROLE_USER] = item;
        choice->names[ROLE_ITEM] = user;
    }
}

void columns_choose(struct column_choice *choice, const struct table *header,
                    size_t times_rejected) {
    const int user = best_for(ROLE_USER, choice, header, NULL).rank,
              item = best_for(ROLE_ITEM, choice, header, NULL).rank;
    const bool says_little =
        !choice->names[ROLE_USER] && !choice->names[ROLE_ITEM] && user == item && item < RELATED;
    choose_entity(choice, header, item > user ? ROLE_ITEM : ROLE_USER);
    choose_entity(choice, header, item > user ? ROLE_USER : ROLE_ITEM);
    if (says_little)
        order_guesses(choice, header);
    if (!choice->names[ROLE_TIME])
        choose_time(choice, header, times_rejected);
}
