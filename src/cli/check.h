/* `penstock check`: validates a rules file, and prints it in plain words. */
#ifndef PENSTOCK_CLI_CHECK_H
#define PENSTOCK_CLI_CHECK_H

int check_main(int argc, char **argv);

#endif
