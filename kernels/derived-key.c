// Prints in hex the key that the AMD-SP derives from the guest's policy and launch digest.
#include <fcntl.h>
#include <linux/types.h>

#include <linux/sev-guest.h>
#include <stdio.h>
#include <sys/ioctl.h>

enum { POLICY = 1 << 0, MEASUREMENT = 1 << 3, KEY_OFFSET = 32 };

int main(void) {
    struct snp_derived_key_req request = {.guest_field_select = POLICY | MEASUREMENT};
    struct snp_derived_key_resp response = {};
    struct snp_guest_request_ioctl call = {
        .msg_version = 1, .req_data = (__u64)&request, .resp_data = (__u64)&response};
    int device = open("/dev/sev-guest", O_RDONLY);
    if (device < 0 || ioctl(device, SNP_GET_DERIVED_KEY, &call) < 0) {
        perror("/dev/sev-guest");
        return 1;
    }
    if (response.data[0] != 0) {
        fprintf(stderr, "The AMD-SP's status is %#x\n", response.data[0]);
        return 1;
    }
    for (unsigned index = KEY_OFFSET; index < sizeof response.data; index++) {
        printf("%02x", response.data[index]);
    }
    puts("");
}
