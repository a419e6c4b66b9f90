/* penstock explain: which rules a request would match, and on what terms. */
#ifndef PENSTOCK_CLI_EXPLAIN_H
#define PENSTOCK_CLI_EXPLAIN_H

int explain_main(int argc, char **argv);

#endif
