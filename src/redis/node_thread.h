/* A node's thread: it connects, runs the pipeline, and connects again when Redis fails. */
#ifndef PENSTOCK_REDIS_NODE_THREAD_H
#define PENSTOCK_REDIS_NODE_THREAD_H

/* For a pool's `run_thread`. The pool's `thread_context` must be the struct dispatcher. */
void *pk_node_thread_run(void *argument);

#endif
