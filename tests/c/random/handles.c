/* Every handle of a run, living or dead, and the test's own account of when each one dies. */
#include "random.h"

struct world world;

handle *find_handle(kind kind, void *on_cpu) {
    for (handle *h = world.handles; h < world.handles + world.handle_count; h++) {
        if (h->kind == kind && h->of[CPU] == on_cpu) return h;
    }
    return NULL;
}

handle *keep_handle(kind kind, void *on_cpu, void *on_ref, const call *maker) {
    handle *h = find_handle(kind, on_cpu);
    if (h && h->is_dead) fail("a dead handle was given out again");
    if (h && h->of[REF] != on_ref) fail("only one twin gave a handle that it had given before");
    if (h) return h;
    if (world.handle_count == MAX_HANDLES) fail("the test has no room for another handle");

    h = &world.handles[world.handle_count++];
    *h = (handle){.kind = kind, .of = {on_cpu, on_ref}};
    h->role = maker->row->traits & AS_INPUT ? INPUT : maker->row->traits & AS_WEIGHT ? WEIGHT : 0;
    bool is_part = kind == TENSOR || kind == PLAN || kind == OPTIMIZER || kind == CHECKPOINT;
    if (is_part) h->session = maker->session ? maker->session : maker->given[0]->session;
    for (int i = 0; i < maker->given_count && i < LENGTH(h->parents); i++) {
        h->parents[h->parent_count++] = maker->given[i];
    }
    return h;
}

/* Whether it can be given to the session that calls now go to. */
bool is_usable(const handle *h, kind kind) {
    return h->kind == kind && !h->is_dead && (!h->session || h->session == world.session);
}

handle *newest(kind kind) {
    for (int i = world.handle_count; i-- > 0;) {
        if (is_usable(&world.handles[i], kind)) return &world.handles[i];
    }
    return NULL;
}

bool is_ancestor(const handle *h, const handle *of) {
    if (!of || h >= of) return false;
    bool reached[MAX_HANDLES] = {false};
    reached[of - world.handles] = true;
    for (; of > h; of--) {
        for (int i = 0; reached[of - world.handles] && i < of->parent_count; i++) {
            reached[of->parents[i] - world.handles] = true;
        }
    }
    return reached[h - world.handles];
}

int dtype_of(const handle *h) {
    if (h && h->kind == TENSOR) return tnn_tensor_dtype(h->of[CPU]);
    return h && h->kind == ARRAY ? tnn_array_dtype(h->of[CPU]) : TNN_F32;
}

/* The rank is negative if there is no shape, as after a resize that leaves a conflict. */
shape shape_of(const handle *h) {
    shape s = {.rank = -1};
    if (h && h->kind == TENSOR) s.rank = tnn_tensor_shape(h->of[CPU], s.lengths, TNN_MAX_RANK);
    if (h && h->kind == ARRAY) s.rank = tnn_array_shape(h->of[CPU], s.lengths, TNN_MAX_RANK);
    return s;
}

double bytes_of(const handle *h) {
    if (h && h->kind == BUFFER) return fmax(0, tnn_buffer_size(h->of[CPU]));
    return bytes(dtype_of(h), shape_of(h));
}

void bury(handle *dead, bool only_its_graph) {
    dead->is_dead = !only_its_graph;
    for (handle *h = world.handles; h < world.handles + world.handle_count; h++) {
        bool is_in_graph = h->kind == TENSOR || h->kind == PLAN;
        if (h->session != dead || !is_in_graph) continue;
        h->is_dead |= !only_its_graph || h->role != WEIGHT;
    }
}

void free_handles(void) {
    for (handle *h = world.handles; h < world.handles + world.handle_count; h++) {
        BOTH(side) {
            void *p = h->of[side];
            switch (h->kind) {
            case SESSION: tnn_session_free(p); break;
            case BUFFER: tnn_buffer_free(p); break;
            case ARRAY: tnn_array_free(p); break;
            case READER: tnn_file_free(p); break;
            case OPTIMIZER: tnn_optimizer_free(p); break;
            case GENERATOR: tnn_generator_free(p); break;
            case CHECKPOINT: tnn_checkpoint_free(p); break;
            case GGUF: tnn_gguf_free(p); break;
            case WRITER: tnn_gguf_w_free(p); break;
            case TOKENIZER: tnn_tokenizer_free(p); break;
            case PIPELINE: tnn_pipeline_free(p); break;
            case LLM: tnn_llm_free(p); break;
            case REPLY: tnn_reply_free(p); break;
            default: break;
            }
        }
    }
    if (world.loans != 0) fail("%d loans of memory were not released once", world.loans);
}

/* Past 2^48 values, no allocation can succeed, so a call that would touch them all is quick. */
void measure_size(const handle *h) {
    double count = h->kind == BUFFER ? bytes_of(h) / 4 : elements(shape_of(h));
    world.is_vast |= count > MAX_ELEMENTS;
    world.is_costly |= count > MAX_ELEMENTS && count < 0x1p48;
}

void measure_sizes(void) {
    for (int i = 0; i < world.handle_count; i++) measure_size(&world.handles[i]);
}
