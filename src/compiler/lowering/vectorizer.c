#include "compiler/lowering/vectorizer.h"

void tn_vectorize(tn_builder *b, tn_nest *nest, tn_node *header, tn_node *exit) {}
