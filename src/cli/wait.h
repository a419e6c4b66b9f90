/* `penstock wait`: waits until a limit allows it, and then runs a program. */
#ifndef PENSTOCK_CLI_WAIT_H
#define PENSTOCK_CLI_WAIT_H

int wait_main(int argc, char **argv);

#endif
