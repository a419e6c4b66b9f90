/* The readers of a rules file's fields, as they call each other. */
#ifndef PENSTOCK_RULES_CONFIG_FIELDS_H
#define PENSTOCK_RULES_CONFIG_FIELDS_H

#include <csv.h>
#include <yaml.h>

#include "base/array.h"
#include "base/text.h"
#include "rules/config/loader.h"

/* ---- Matches --------------------------------------------------------------------------------- */

/* Reading `match`, `unless` and lists of networks. */

struct networks load_networks(struct loader *loader, const struct node *node, const char *what);
struct match load_match(struct loader *loader, const struct node *node, const char *what);
struct matches load_unless(struct loader *loader, const struct node *node);

/* Checks the NAME of a var:NAME, and returns its number among the ruleset's variable_names. */
uint32_t load_variable(struct loader *loader, unsigned line, struct text name);

/* ---- Sources --------------------------------------------------------------------------------- */

/* Reading a source, such as header:X-Plan. `what` names the field in a message. */

/* Any kind of source. */
struct value_source load_key_part(struct loader *loader, const struct node *node, const char *what);

/* A source that a request has a value for. Returns NULL if `node` is. */
const struct value_source *load_source(struct loader *loader, const struct node *node,
                                       const char *what);

/* The number of a column among those that are kept. Unless `line` is 0, the file must have it. */
uint32_t load_column(struct loader *loader, unsigned line, struct text name);

/* Adds a column's name as it is compared: in lower case, with _ for a space or a hyphen. */
void column_name_normalized(struct buffer *out, struct text name);

/* ---- Listed keys ----------------------------------------------------------------------------- */

/* Reading the keys that overrides list, in the rules file and in keys files. Only their hashes are
 * kept, and a keys file is read in pieces. */

/* An override's `keys` and `keys_file`. Either may be NULL. */
struct listed_keys {
    const struct node *list, *file;
};

/* `listed` has an item for each of the rule's overrides. */
void load_plan_keys(struct loader *loader, struct rule *rule, const struct listed_keys *listed);

/* ---- Costs, refusals and tests --------------------------------------------------------------- */

/* Reading the fields of a rule that say what a request costs, before and after its response. Each
 * call accepts a `node` of NULL. */

typedef void choice_loader(struct loader *loader, const struct node *node, struct choice *choice);

/* A value, a source, or a list of those with matches. `example` is a value, for a message. */
struct choices load_choices(struct loader *loader, const struct node *node, const char *field,
                            const char *example, choice_loader *load_value);

/* It comes after the rule's limits, whose currency it is in. */
void load_cost(struct loader *loader, const struct node *node, struct rule *rule);

const struct value_source *load_final_cost(struct loader *loader, const struct node *node);

const struct status_set *load_statuses(struct loader *loader, const struct node *node,
                                       const char *what);

/* Replaces those members of `refusal` that the node gives. The node may be NULL. */
void load_refusal(struct loader *loader, const struct node *node, const char *what,
                  struct refusal *refusal);

/* The rules must have been loaded. `node` may be NULL. */
void load_tests(struct loader *loader, const struct node *node);

/* ---- Bodies and money ------------------------------------------------------------------------ */

/* Checks a field of a body, and returns its number among the ruleset's body_paths. */
uint32_t load_body_path(struct loader *loader, unsigned line, struct text path, bool is_json);

/* These two come before the rules, and take a `node` of NULL. */
void load_max_body(struct loader *loader, const struct node *node);
void load_prices(struct loader *loader, const struct node *map);

void load_require_prices(struct loader *loader, unsigned line, const char *what);

/* Reads a limit such as 50 USD/month, in millionths. Returns false if it names no currency. */
bool load_limit_in_currency(struct loader *loader, const struct node *node, penstock_limit *limit);

/* Once a rule is read: notes whether it needs a request's body. */
void load_note_bodies(struct loader *loader, struct rule *rule);

/* ---- Routes ---------------------------------------------------------------------------------- */

void load_routes(struct loader *loader, struct ruleset *lender, const struct route_rule *routes,
                 size_t count);

/* ---- Bills ----------------------------------------------------------------------------------- */

/* These come after the limits, and take nodes of NULL. */

/* `needs_quota` is false for a rule's own field, which may be meant for only some of its plans. */
void load_overage(struct loader *loader, const struct node *node, bool needs_quota,
                  struct rule *rule, struct plan *plan);
void load_meter(struct loader *loader, const struct node *meter, const struct node *alert_at,
                struct rule *rule);

bool source_is_credential(const struct value_source *source);

/* ---- Customers ------------------------------------------------------------------------------- */

/* Reading the field `customers`, and the CSV file that it names. The field comes before the rules,
 * and the file after them, so that only the columns which they read are kept. */

/* Returns the node that names the file. */
const struct node *load_customers_field(struct loader *loader, const struct node *node);

void load_customers_file(struct loader *loader, const struct node *file);

/* Once the customers file is read: checks its plans, billing days and costs against the rules, and
 * fills in the rules' customer_groups. */
void validate_customers(struct loader *loader);

/* ---- CSV ------------------------------------------------------------------------------------- */

/* The rows of a CSV file, from its lines. libcsv does the parsing. */

/* All zeros is ready for csv_rows_begin. */
struct csv_rows {
    struct csv_parser parser;
    bool has_row;           /* the latest line completed one */
    size_t unfinished_size; /* the bytes so far of a row that has a line break inside quotes */
    struct buffer bytes;    /* of the row's cells, end to end */
    ARRAY_OF(size_t) ends;  /* of each cell */
};

/* Starts afresh. */
void csv_rows_begin(struct csv_rows *rows, char delimiter);

/* Takes one line, without its line break. False without memory. */
bool csv_rows_add_line(struct csv_rows *rows, struct text line);

/* A cell of the completed row, without the blanks around it. Past the last one it is empty. */
struct text csv_rows_cell(const struct csv_rows *rows, size_t index);

void csv_rows_free(struct csv_rows *rows);

/* The libraries' state, during one load. */
struct parsers {
    yaml_parser_t yaml;
    yaml_event_t event;
    struct csv_rows csv;
};

/* ---- The automatic cap ----------------------------------------------------------------------- */

/* `node` is one of the plan's limits, for which limit_is_auto holds. */
void load_auto(struct loader *loader, const struct node *node, struct rule *rule,
               const struct plan *plan);

/* These come after the rule's own limits, and take a `node` of NULL. */
void load_priority(struct loader *loader, const struct node *node, const struct rule *rule,
                   struct plan *plan);
void load_request_start(struct loader *loader, const struct node *node, struct rule *rule);

#endif
