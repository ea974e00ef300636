#include "compiler/liveness.h"

#include <stdlib.h>

typedef struct link {
  struct link *next;
  int number;
} link;

/* A run of nodes that is entered only at its first, and left only after its last. */
typedef struct {
  int first, last;
  double frequency;
  link *predecessors;
  const tn_node *live_in, *live_out, *assigned, *listed; /* each is the latest value for which it is so */
} block;

typedef struct {
  tn_compilation *compilation;
  tn_lowered *code;
  tn_node **nodes;
  int *block_of;
  block *blocks;
  int block_count;
  int *pending, *touched; /* blocks */
  int touched_count;
} analysis;

static link *linked(analysis *a, int number, link *next) {
  link *head = tn_temporary(a->compilation, 1, sizeof *head);
  *head = (link){next, number};
  return head;
}

static void find_blocks(analysis *a) {
  int count = 0;
  TN_FOR_NODES(node, a->code) node->number = count++;
  a->code->node_count = count;
  a->nodes = tn_temporary(a->compilation, (size_t)count, sizeof(tn_node *));
  a->block_of = tn_temporary(a->compilation, (size_t)count, sizeof *a->block_of);
  TN_FOR_NODES(node, a->code) {
    a->block_count += node->op == TN_NODE_LABEL || node->previous->op == TN_NODE_BRANCH;
    a->nodes[node->number] = node;
    a->block_of[node->number] = a->block_count - 1;
  }
  a->blocks = tn_temporary(a->compilation, (size_t)a->block_count, sizeof *a->blocks);
  a->pending = tn_temporary(a->compilation, (size_t)a->block_count, sizeof *a->pending);
  a->touched = tn_temporary(a->compilation, (size_t)a->block_count, sizeof *a->touched);
  double frequency = 1;
  TN_FOR_NODES(node, a->code) {
    int number = a->block_of[node->number];
    block *self = &a->blocks[number];
    if (node->op == TN_NODE_LABEL) frequency = node->frequency;
    if (node->op == TN_NODE_LABEL || node->previous->op == TN_NODE_BRANCH) self->first = node->number;
    self->last = node->number;
    self->frequency = node->frequency = frequency;
    if (node->op == TN_NODE_BRANCH) self[1].predecessors = linked(a, number, self[1].predecessors);
    if (node->op != TN_NODE_BRANCH && node->op != TN_NODE_JUMP) continue;
    block *target = &a->blocks[a->block_of[node->target->number]];
    target->predecessors = linked(a, number, target->predecessors);
  }
}

/* Until its ranges are found, a lifetime lists in their place the positions that mention its value. */
static void mention(analysis *a, tn_node *value, int position) {
  if (!value || tn_is_constant(value)) return;
  if (!value->lifetime) {
    value->lifetime = tn_temporary(a->compilation, 1, sizeof *value->lifetime);
    *value->lifetime = (tn_lifetime){.next = a->code->lifetimes, .value = value};
    a->code->lifetimes = value->lifetime;
  }
  tn_lifetime *lifetime = value->lifetime;
  tn_live_range *point = tn_temporary(a->compilation, 1, sizeof *point);
  *point = (tn_live_range){position, position, lifetime->ranges};
  lifetime->ranges = point;
  double frequency = a->nodes[position / 2]->frequency;
  lifetime->weight += frequency;
  lifetime->peak = frequency > lifetime->peak ? frequency : lifetime->peak;
}

static void touch(analysis *a, int number, const tn_node *value) {
  if (a->blocks[number].listed != value) a->touched[a->touched_count++] = number;
  a->blocks[number].listed = value;
}

/* Walks back from the blocks that read the value before they assign it, as far as the blocks that assign it. */
static void spread_liveness(analysis *a, const tn_lifetime *lifetime) {
  const tn_node *value = lifetime->value;
  int pending_count = 0;
  a->touched_count = 0;
  for (const tn_live_range *point = lifetime->ranges; point; point = point->next) {
    int number = a->block_of[point->first / 2];
    block *self = &a->blocks[number];
    if (point->first % 2 == 1) self->assigned = value;
    if (self->listed != value && point->first % 2 == 0) {
      self->live_in = value;
      a->pending[pending_count++] = number;
    }
    touch(a, number, value);
  }
  while (pending_count > 0) {
    for (const link *edge = a->blocks[a->pending[--pending_count]].predecessors; edge; edge = edge->next) {
      block *earlier = &a->blocks[edge->number];
      tn_count_steps(a->compilation, 1);
      earlier->live_out = value;
      touch(a, edge->number, value);
      if (earlier->assigned == value || earlier->live_in == value) continue;
      earlier->live_in = value;
      a->pending[pending_count++] = edge->number;
    }
  }
}

static int compare_numbers(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static tn_live_range *extend(analysis *a, tn_live_range *tail, int position, bool is_continued) {
  if (is_continued) {
    tail->last = position;
    return tail;
  }
  tail->next = tn_temporary(a->compilation, 1, sizeof *tail);
  *tail->next = (tn_live_range){position, position, NULL};
  return tail->next;
}

static void find_ranges(analysis *a, tn_lifetime *lifetime) {
  spread_liveness(a, lifetime);
  qsort(a->touched, (size_t)a->touched_count, sizeof *a->touched, compare_numbers);
  tn_live_range head = {-2, -2, NULL}, *tail = &head;
  const tn_live_range *point = lifetime->ranges;
  for (int i = 0; i < a->touched_count; i++) {
    const block *self = &a->blocks[a->touched[i]];
    int start = 2 * self->first, end = 2 * self->last + 1;
    if (self->live_in == lifetime->value) tail = extend(a, tail, start, tail->last == start - 1);
    for (; point && point->first <= end; point = point->next)
      tail = extend(a, tail, point->first, point->first % 2 == 0);
    if (self->live_out == lifetime->value) tail->last = end;
  }
  lifetime->ranges = head.next;
}

static tn_lifetime *representative(tn_lifetime *lifetime) {
  for (; lifetime->merged_into; lifetime = lifetime->merged_into) {
    if (lifetime->merged_into->merged_into) lifetime->merged_into = lifetime->merged_into->merged_into;
  }
  return lifetime;
}

static bool overlap(analysis *a, const tn_live_range *x, const tn_live_range *y) {
  while (x && y) {
    tn_count_steps(a->compilation, 1);
    if (x->last < y->first) x = x->next;
    else if (y->last < x->first) y = y->next;
    else return true;
  }
  return false;
}

static void merge(tn_lifetime *into, tn_lifetime *other) {
  tn_live_range **place = &into->ranges, *rest = other->ranges;
  for (; *place && rest; place = &(*place)->next) {
    if (rest->first > (*place)->first) continue;
    tn_live_range *later = *place;
    *place = rest;
    rest = later;
  }
  if (rest) *place = rest;
  into->weight += other->weight;
  into->peak = other->peak > into->peak ? other->peak : into->peak;
  other->merged_into = into;
}

static bool is_copy(const tn_node *node) {
  bool copies = node->op == TN_NODE_MOVE || node->op == TN_NODE_CHECK_INDEX || node->op == TN_NODE_STACK_ROOM;
  return copies && !tn_is_constant(node->operands[0]);
}

static int compare_frequencies(const void *a, const void *b) {
  const tn_node *x = *(tn_node *const *)a, *y = *(tn_node *const *)b;
  return x->frequency != y->frequency ? (x->frequency < y->frequency) - (x->frequency > y->frequency)
                                      : x->number - y->number;
}

/* Gives the two sides of a copy one location where it can, the hottest copies first. */
static void coalesce(analysis *a) {
  size_t count = 0;
  TN_FOR_NODES(node, a->code) {
    if (is_copy(node)) a->nodes[count++] = node;
  }
  qsort(a->nodes, count, sizeof(tn_node *), compare_frequencies);
  for (size_t i = 0; i < count; i++) {
    tn_lifetime *to = representative(tn_assigned_by(a->nodes[i])->lifetime);
    tn_lifetime *from = representative(a->nodes[i]->operands[0]->lifetime);
    if (to != from && !overlap(a, to->ranges, from->ranges)) merge(to, from);
  }
}

int tn_find_lifetimes(tn_compilation *compilation, tn_lowered *code) {
  analysis a = {.compilation = compilation, .code = code};
  find_blocks(&a);
  for (int n = code->node_count - 1; n >= 0; n--) {
    mention(&a, tn_assigned_by(a.nodes[n]), 2 * n + 1);
    for (int k = 0; k < a.nodes[n]->count; k++) mention(&a, a.nodes[n]->operands[k], 2 * n);
  }
  for (tn_lifetime *lifetime = code->lifetimes; lifetime; lifetime = lifetime->next) find_ranges(&a, lifetime);
  coalesce(&a);
  TN_FOR_NODES(node, code) {
    tn_node *value = tn_assigned_by(node);
    if (value) value->lifetime = representative(value->lifetime);
  }
  int count = 0;
  for (tn_lifetime **place = &code->lifetimes; *place;) {
    if ((*place)->merged_into) {
      *place = (*place)->next;
    } else {
      (*place)->location = count++;
      place = &(*place)->next;
    }
  }
  return count;
}
