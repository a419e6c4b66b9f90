#ifndef PENSTOCK_RULES_CHECK_CUSTOMERS_H
#define PENSTOCK_RULES_CHECK_CUSTOMERS_H

#include "rules/loader.h"

/* Once the customers file is read: checks its plans, billing days and costs against the rules, and
 * fills in the rules' customer_groups. */
void check_customers(struct loader *loader);

#endif
