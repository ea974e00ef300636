#include "compiler/ir.h"

_Static_assert(sizeof(tn_ir_header) == 24 && sizeof(tn_ir_variable) == 16 && sizeof(tn_ir_statement) == 28,
               "the encoder packs these sizes");

const char *const tn_ir_opcode_names[TN_IR_OPCODE_COUNT] = {
#define OPCODE(name, operands, rule) #name,
#include "compiler/opcodes.def"
#undef OPCODE
};

const tn_ir_elementwise_op tn_ir_elementwise_ops[TN_ELEMENTWISE_OP_COUNT] = {
#define OP(name, inputs, promotion) {#name, inputs, TN_PROMOTE_##promotion},
#define LOOP(...)
#define LIBRARY(...)
#define SCALAR(...)
#include "kernels/elementwise.def"
#undef OP
#undef LOOP
#undef LIBRARY
#undef SCALAR
};

tn_status tn_ir_refuse(const tn_ir *ir, const tn_ir_statement *statement, const char *fault, tn_error *error) {
  bool has_place = statement->where != TN_IR_NONE;
  return tn_fail(error, "invalid kernel IR: statement %d of %s ('%s'%s%s) %s", tn_ir_number(ir, statement) + 1,
                 ir->texts + ir->header.name, tn_ir_opcode_names[statement->op], has_place ? " at " : "",
                 has_place ? ir->texts + statement->where : "", fault);
}
