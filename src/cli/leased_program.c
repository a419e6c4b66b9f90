#include "cli/limit_command.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/numbers.h"
#include "cli/cli.h"

/* Returns false once the lease is lost for good. */
static bool renew(const penstock_check *check)
{
    penstock_status status =
        penstock_renew(check->limiter, check->key, check->key_size, check->lease, NULL);
    if (status != PENSTOCK_OK)
        cli_fail("warning: the command goes on, but its lease was not renewed: %s",
                 penstock_status_text(status));
    return status != PENSTOCK_EXPIRED;
}

/* A terminal sends its signals to the child as well, but a hang-up only to the session's leader. */
static bool has_missed_child(const siginfo_t *signal)
{
    if (signal->si_code != SI_KERNEL)
        return signal->si_signo != SIGCHLD;
    return signal->si_signo == SIGHUP && getsid(0) == getpid();
}

static int await_child(pid_t child, const penstock_check *check, const sigset_t *signals)
{
    penstock_limit limit;
    penstock_get_limit(check->limiter, &limit);
    int64_t due_ns = penstock_now(check->limiter) + limit.period_ns / 4;
    int status = -1;
    while (waitpid(child, &status, WNOHANG) == 0) {
        int64_t now_ns = penstock_now(check->limiter);
        if (now_ns >= due_ns)
            due_ns = renew(check) ? now_ns + limit.period_ns / 4 : PENSTOCK_FOREVER;
        int64_t wait_ns = min_i64(due_ns - now_ns, PENSTOCK_SECOND - 1);
        siginfo_t signal;
        if (sigtimedwait(signals, &signal, &(struct timespec){.tv_nsec = wait_ns}) > 0 &&
            has_missed_child(&signal))
            kill(child, signal.si_signo);
    }
    return status;
}

int run_with_lease(const penstock_check *check, int (*run)(void))
{
    static const int awaited[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT,
                                  SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};
    sigset_t signals, old_mask;
    sigemptyset(&signals);
    for (size_t i = 0; i < COUNT_OF(awaited); i++)
        sigaddset(&signals, awaited[i]);
    sigprocmask(SIG_BLOCK, &signals, &old_mask);
    signal(SIGCHLD, SIG_DFL); /* If it were ignored, the child's status would be lost. */
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        /* If we are killed, nobody renews the lease. The command must not run on beyond the cap. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sigprocmask(SIG_SETMASK, &old_mask, NULL);
        _exit(getppid() == parent ? run() : EXIT_ERROR);
    }
    int status = child > 0 ? await_child(child, check, &signals) : -1, cause = errno;
    if (penstock_release(check->limiter, check->key, check->key_size, check->lease, NULL) !=
        PENSTOCK_OK)
        cli_fail("warning: the lease could not be released, and lasts until it expires");
    errno = cause;
    return status;
}
