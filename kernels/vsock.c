// Runs a command with a vsock stream as its standard input and output, which BusyBox cannot do.
//
//     vsock connect PORT COMMAND...   dials the host
//     vsock listen PORT COMMAND...    returns once it listens, and then serves every connection

#include <err.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

static _Noreturn void run(int stream, char **command) {
    if (dup2(stream, STDIN_FILENO) < 0 || dup2(stream, STDOUT_FILENO) < 0)
        err(1, "dup2");
    close(stream);
    execvp(command[0], command);
    err(1, "%s", command[0]);
}

static _Noreturn void serve(int listener, char **command) {
    // Children are reaped without a wait.
    signal(SIGCHLD, SIG_IGN);
    for (;;) {
        int stream = accept(listener, NULL, NULL);
        if (stream < 0)
            err(1, "accept");
        if (fork() == 0) {
            signal(SIGCHLD, SIG_DFL);
            run(stream, command);
        }
        close(stream);
    }
}

int main(int argc, char **argv) {
    if (argc < 4 || (strcmp(argv[1], "connect") != 0 && strcmp(argv[1], "listen") != 0))
        errx(2, "usage: vsock connect|listen PORT COMMAND...");
    struct sockaddr_vm address = {.svm_family = AF_VSOCK, .svm_port = strtoul(argv[2], NULL, 10)};
    int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        err(1, "socket");

    if (strcmp(argv[1], "connect") == 0) {
        address.svm_cid = VMADDR_CID_HOST;
        if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
            err(1, "connect");
        run(fd, argv + 3);
    }
    address.svm_cid = VMADDR_CID_ANY;
    if (bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0)
        err(1, "listen");
    if (daemon(1, 1) < 0)
        err(1, "daemon");
    serve(fd, argv + 3);
}
