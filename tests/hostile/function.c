// The function that the hostile host attacks. workload.rs says what it has to answer.
// It has no C library, so that a call costs little more than the monitor's part in it.

#include <fcntl.h>
#include <stdint.h>
#include <sys/syscall.h>

#define SECRET 32
#define ECHOED 4096
#define ROW 16384

static volatile const uint8_t code[SECRET] = "each episode plants its own here";

static struct { uint32_t row, sleep_nanos; uint8_t secret[ECHOED]; } input;
static struct { uint64_t history; uint8_t secret[ECHOED]; } output;
static struct { uint64_t history; uint8_t secret[SECRET]; } state;
static uint64_t buffer[ROW / 8];

static long system_call(long number, long first, long second, long third) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
    return number;
}

// Reads up to `room` bytes, which have to be whole words, and adds them to the history.
static long absorb(long file, void *to, long room) {
    long len = 0, more;
    while (len < room && (more = system_call(SYS_read, file, (long)to + len, room - len)) > 0) len += more;
    for (long word = 0; word < len / 8; word++) state.history = state.history * 0x100000001b3 + ((uint64_t *)to)[word];
    return len;
}

__attribute__((force_align_arg_pointer)) void _start(void) {
    long saved = system_call(SYS_open, (long)"/tmp/state", O_RDWR | O_CREAT, 0600);
    system_call(SYS_read, saved, (long)&state, sizeof state);

    long len = absorb(0, &input, sizeof input);
    while (absorb(0, buffer, ROW)) {}
    long table = system_call(SYS_open, (long)"/table", O_RDONLY, 0);
    system_call(SYS_lseek, table, (long)input.row * ROW, SEEK_SET);
    absorb(table, buffer, ROW);
    long sleep[2] = {0, input.sleep_nanos};
    if (input.sleep_nanos) system_call(SYS_nanosleep, (long)sleep, 0, 0);

    uint8_t log[SECRET];
    for (int at = 0; at < SECRET; at++) {
        state.secret[at] = input.secret[at] + code[at];
        log[at] = input.secret[at] - code[at];
    }
    for (long at = 0; at < len - 8; at++) output.secret[at] = input.secret[at] ^ code[at % SECRET];
    output.history = state.history;
    system_call(SYS_lseek, saved, 0, SEEK_SET);
    system_call(SYS_write, saved, (long)&state, sizeof state);
    system_call(SYS_write, 2, (long)log, SECRET);
    system_call(SYS_write, 1, (long)&output, len);
    system_call(SYS_exit_group, 0, 0, 0);
}
