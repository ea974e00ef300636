/* The messages of `fail` statements: Lua's string.format, for scalars and without Lua. */
#ifndef TN_COMPILER_MESSAGE_H
#define TN_COMPILER_MESSAGE_H

#include "compiler/ir.h"

/* Whether the statement's format is valid, and has an operand of a fitting type for each conversion. */
bool tn_format_fits(const tn_ir *ir, const tn_ir_statement *statement);

/* Writes the message of a statement whose format fits. It is cut short if it is long. */
void tn_format_failure(const tn_ir *ir, const tn_ir_statement *statement, const tn_word *operands, tn_error *error);

#endif
