/* `penstock serve`: runs the server. */
#ifndef PENSTOCK_CLI_SERVE_H
#define PENSTOCK_CLI_SERVE_H

int serve_main(int argc, char **argv);

#endif
