/* A plug-in for qemu-user. Each time that its guest removes a file, it prints how many instructions the guest has run
   since the last time. Debian has no package of qemu-plugin.h, so this declares the little that it uses. */
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>

enum { AARCH64_UNLINKAT = 35 };

typedef void on_translation(uint64_t plugin, void *block);
typedef void on_execution(unsigned processor, void *data);
typedef void on_return(uint64_t plugin, unsigned processor, int64_t system_call, int64_t result);

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, on_translation *callback);
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, on_execution *callback, int flags, void *data);
void qemu_plugin_register_vcpu_syscall_ret_cb(uint64_t plugin, on_return *callback);
size_t qemu_plugin_tb_n_insns(const void *block);

int qemu_plugin_version = 1;

static uint64_t instructions;

static void count(unsigned processor, void *length) { instructions += (uintptr_t)length; }

static void watch(uint64_t plugin, void *block) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  qemu_plugin_register_vcpu_tb_exec_cb(block, count, 0, (void *)qemu_plugin_tb_n_insns(block));
}

static void report(uint64_t plugin, unsigned processor, int64_t system_call, int64_t result) {
  if (system_call != AARCH64_UNLINKAT) return;
  dprintf(1, "%" PRIu64 "\n", instructions);
  instructions = 0;
}

int qemu_plugin_install(uint64_t plugin, const void *information, int count, char **words) {
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, watch);
  qemu_plugin_register_vcpu_syscall_ret_cb(plugin, report);
  return 0;
}
