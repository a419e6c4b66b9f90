/* Reading the field `customers`, and the CSV file that it names. The field comes before the rules,
 * and the file after them, so that only the columns which they read are kept. */
#ifndef PENSTOCK_RULES_LOAD_CUSTOMERS_H
#define PENSTOCK_RULES_LOAD_CUSTOMERS_H

#include "rules/document.h"

/* Returns the node that names the file. */
const struct node *load_customers_field(struct loader *loader, const struct node *node);

void load_customers_file(struct loader *loader, const struct node *file);

#endif
