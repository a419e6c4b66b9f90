#include "native.h"

#include <unistd.h>

struct pending *pending_new(PyTypeObject *type)
{
    struct pending *self = (struct pending *)PyType_GenericAlloc(type, 0);
    if (self) {
        atomic_init(&self->descriptor, -1);
        self->fork_generation = fork_generation;
    }
    return self;
}

/* It runs on any thread, without the GIL. A reader that finds the pipe full wakes everything. */
void pending_wake(void *pending)
{
    int descriptor = atomic_load(&((struct pending *)pending)->descriptor);
    if (descriptor >= 0)
        (void)!write(descriptor, &pending, sizeof pending);
}

/* Most calls end at their first step, and so never need a pipe. */
PyObject *pending_wake_through(struct pending *self, PyObject *pipe)
{
    int descriptor = PyObject_AsFileDescriptor(pipe);
    if (descriptor < 0)
        return NULL;
    /* A transaction waits again once it has its body. A wake-up may still be using the old pipe. */
    PyObject *pipes = self->pipe ? PyTuple_Pack(2, self->pipe, pipe) : Py_NewRef(pipe);
    if (!pipes)
        return NULL;
    Py_XDECREF(self->pipe);
    self->pipe = pipes;
    atomic_store(&self->descriptor, descriptor);
    Py_RETURN_NONE;
}
