// Does what the first byte of its input names.

#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <unistd.h>

static int runs;
static char mebibyte[1 << 20];

int main(int count, char **arguments) {
    unsigned long drawn;
    switch (getchar()) {
    case 'r':
        getrandom(&drawn, sizeof drawn, 0);
        return printf("%lx %lx", drawn, *(unsigned long *)getauxval(AT_RANDOM)) < 0;
    case 's': {
        FILE *file = fopen("runs", "a");
        fputc('.', file);
        printf("%d %ld", ++runs, ftell(file));
        return fclose(file) || chdir("/tmp") || close(0) || (unlink(arguments[count - 1]), 0);
    }
    case 'e':
        fputs("complaint\n", stderr);
        puts("half a result");
        return 3;
    case 'd':
        return fputs("by name", fopen("/dev/stdout", "w")) < 0;
    case 'a':
        abort();
    case 'f':
        for (;;) write(1, mebibyte, sizeof mebibyte);
    default:
        for (int byte; (byte = getchar()) != EOF;) putchar(byte);
        return 0;
    }
}
