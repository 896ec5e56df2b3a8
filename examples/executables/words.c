// Counts the words on standard input. Build it with `cc -O2 -o words words.c`.

#include <ctype.h>
#include <stdio.h>

int main(void) {
    size_t words = 0;
    for (int last = ' ', next; (next = getchar()) != EOF; last = next) {
        words += isspace(last) && !isspace(next);
    }
    printf("{\"words\":%zu}\n", words);
    return 0;
}
