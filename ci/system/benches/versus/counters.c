// A TCG plugin that counts the instructions of all emulated CPUs, and how many of them are VMRUN.
// Whoever connects to the abstract Unix socket of its argument `socket=NAME` reads both counts.

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

// What this uses of version 4 of QEMU's plugin interface, whose header Debian does not ship.
int qemu_plugin_version = 4;
enum { INLINE_ADD_U64 = 0 };
typedef struct {
    void *scoreboard;
    size_t offset;
} counter;
void *qemu_plugin_scoreboard_new(size_t size);
uint64_t qemu_plugin_u64_sum(counter);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t id, void *block));
size_t qemu_plugin_tb_n_insns(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
size_t qemu_plugin_insn_data(const void *instruction, void *bytes, size_t length);
void qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(void *block, int op, counter, uint64_t);
void qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(void *instruction, int op, counter, uint64_t);

// Each CPU's counts are this far from the next one's, so that they share no cache line.
enum { STRIDE = 128 };
static const uint8_t VMRUN[] = {0x0f, 0x01, 0xd8};

static counter instructions, entries;
static int listener;

static void instrument(uint64_t id, void *block) {
    size_t count = qemu_plugin_tb_n_insns(block);
    qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(block, INLINE_ADD_U64, instructions, count);
    for (size_t index = 0; index < count; index++) {
        void *instruction = qemu_plugin_tb_get_insn(block, index);
        uint8_t bytes[sizeof VMRUN] = {0};
        qemu_plugin_insn_data(instruction, bytes, sizeof bytes);
        if (memcmp(bytes, VMRUN, sizeof VMRUN) == 0)
            qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(instruction, INLINE_ADD_U64, entries, 1);
    }
}

static void *serve(void *unused) {
    for (;;) {
        int client = accept(listener, NULL, NULL);
        dprintf(client, "%lu %lu", qemu_plugin_u64_sum(instructions), qemu_plugin_u64_sum(entries));
        close(client);
    }
    return unused;
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char *name = address.sun_path + 1;
    if (argc != 1 || sscanf(argv[0], "socket=%100s", name) != 1) {
        fputs("counters: give one argument, socket=NAME\n", stderr);
        return -1;
    }
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name);
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(listener, (struct sockaddr *)&address, length) != 0 || listen(listener, 1) != 0) {
        perror("counters");
        return -1;
    }
    void *scoreboard = qemu_plugin_scoreboard_new(STRIDE);
    instructions = (counter){scoreboard, 0};
    entries = (counter){scoreboard, sizeof(uint64_t)};
    qemu_plugin_register_vcpu_tb_trans_cb(id, instrument);
    pthread_t thread;
    return pthread_create(&thread, NULL, serve, NULL);
}
