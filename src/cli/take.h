/* `penstock take`, `peek`, `ban` and `reset`: one operation on a key each. */
#ifndef PENSTOCK_CLI_TAKE_H
#define PENSTOCK_CLI_TAKE_H

int take_main(int argc, char **argv);
int peek_main(int argc, char **argv);
int ban_main(int argc, char **argv);
int reset_main(int argc, char **argv);

#endif
