/* `penstock replay`: shows what limits would have done to a log. */
#ifndef PENSTOCK_CLI_REPLAY_H
#define PENSTOCK_CLI_REPLAY_H

int replay_main(int argc, char **argv);

#endif
