/* `penstock pace`: copies lines at a limit's rate. */
#ifndef PENSTOCK_CLI_PACE_H
#define PENSTOCK_CLI_PACE_H

int pace_main(int argc, char **argv);

#endif
