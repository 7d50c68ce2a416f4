/* Makes random calls from both headers, good and bad, on a CPU session and on its twin on REF:
 *
 *     random FOLDER FIXTURES FIRST_SEED COUNT
 *
 * FOLDER has the `models` that pipelines.py writes, and FIXTURES are those of the gem's tests.
 * The twins must accept the same calls and give the same results, no call may crash, hang or
 * report a fault of its own, and each session must work afterwards. A failure prints the calls of
 * its run, and the seed that repeats it. */
#include "random.h"

enum { STEPS = 60, ENOUGH_RUNS = 500 };

/* Calls that come to something only in order. "op" is any op, and each step may still go wrong. */
static const char *const recipes[] = {
    "op op realize compute",
    "op op op op plan_new plan_run tensor_set plan_run tensor_value plan_run",
    "matmul add gelu set_output matmul realize compute tensor_set compute tensor_get",
    "matmul op realize compute resize_nd tensor_set compute",
    "op op sum_nd grad plan_new plan_run",
    "op op plan_new grad_with plan_run plan_new plan_run",
    "op grad_with realize profile profile_table profile_seconds profile_chrome_trace",
    "matmul op mse_loss optimizer_new_adamw optimizer_minimize realize compute compute",
    "op sum_nd optimizer_new_sgd optimizer_accumulate plan_new optimizer_step realize plan_run "
    "optimizer_gradients array_get compute",
    "optimizer_new_sgd optimizer_skip_decay optimizer_apply realize compute",
    "op op function_new function_call array_get function_call",
    "op slice copy_into op plan_new plan_run plan_run",
    "weight_bind matmul realize compute array_set compute",
    "buffer_borrow tensor_place tensor_placement op realize compute buffer_set compute buffer_get",
    "session_attach_weight_mmap input_1d_persistent_mmap input_3d_persistent_mmap "
    "input_2d_persistent_mmap op realize compute",
    "reset_for_rebuild op op sum set_loss set_param set_param build_forward_only build_backward "
    "tensor_grad pin_all_graph_b_nodes opt_step_sgd extend_backward_graph realize_backward "
    "graph_reset graph_reset_grads_only switch_b compute_backward compute",
    "op realize_b compute_b download upload",
    "weight_nd tensor_set_name optimizer_new_adamw checkpoint_new checkpoint_set_optimizer "
    "checkpoint_set_generator checkpoint_set_metadata checkpoint_save checkpoint_load "
    "checkpoint_metadata",
    "save file_open file_metadata_value file_get gguf_load gguf_arr_n gguf_arr_str gguf_arr_i32",
    "gguf_w_init gguf_w_set_str gguf_w_set_u32 gguf_w_set_f32 gguf_w_set_bool weight_nd "
    "tensor_set_name gguf_w_add_tensor gguf_w_finalize gguf_load gguf_get_str gguf_get_u32 "
    "gguf_get_f32 gguf_get_bool",
    "gguf_write_demo_file file_size read_i32_file read_f32_file",
    "trace_open trace_set_op_capture op op realize compute trace_close",
    "pipeline_open embed rerank classify entities answer pipeline_label",
    "llm_chat llm_generate reply_read llm_chat reply_free reply_read llm_free reply_json",
};

static void perform_any(bool only_an_op) {
    const row *r;
    do r = &rows[below(row_count)];
    while (only_an_op && (r->gives != TENSOR || r->traits));
    call c = new_call(r);
    perform(&c, true);
}

static void ensure_a_session(void) {
    if (world.session && !world.session->is_dead && !one_in(100)) return;
    if (!newest(SESSION)) perform_named("tnn_session_open", false);
    if (newest(SESSION)) world.session = newest(SESSION);
}

static void follow(const char *recipe) {
    char name[64] = "tnn_";
    for (int length; sscanf(recipe, "%59s%n", name + 4, &length) == 1; recipe += length) {
        if (strcmp(name, "tnn_op") == 0) perform_any(true);
        else perform_named(name, one_in(3));
    }
}

static void check_that_it_works(tnn_session *s) {
    tnn_tensor *x = tnn_input_2d_f32(s, 2, 2), *y = tnn_matmul(s, x, x);
    float product[4];
    bool works = tnn_upload_f32(s, x, (float[]){1, 2, 3, 4}, 4) == 0
                 && tnn_plan_run(tnn_plan_new(s, &y, 1)) == 0
                 && tnn_download_f32(s, y, product, 4) == 0;
    if (!works) fail("a session no longer works: %s", tnn_last_error());
    if (memcmp(product, (float[]){5, 11, 11, 25}, sizeof product)) fail("a last product is wrong");
}

static void run(uint64_t seed) {
    open_journal(seed);
    seed_dice(seed);
    world.odd_data = one_in(4);
    /* Nothing can be computed once a tensor is vast, so those come late. */
    int odd_sizes_from = one_in(2) ? STEPS : STEPS * 2 / 3;
    for (int step = 0; step < STEPS && !world.is_over; step++) {
        world.odd_sizes = step >= odd_sizes_from;
        ensure_a_session();
        if (one_in(7)) follow(recipes[below(LENGTH(recipes))]);
        else perform_any(false);
    }

    note("\nthe end");
    begin_rehearsals();
    if (!world.is_over && !world.is_costly) audit(false);
    for (handle *h = world.handles; h < world.handles + world.handle_count; h++) {
        if (h->kind == SESSION && !h->is_dead) BOTH(side) check_that_it_works(h->of[side]);
    }
    free_handles();
    tnn_trace_close();
    tnn_trace_set_op_capture(0);
    tnn_events_close();
    forget_graphs();
    forget_pairs();
    remove_files();
    memset(&world, 0, sizeof world);
}

int main(int count, char **arguments) {
    if (count != 5) return fputs("usage: random FOLDER FIXTURES FIRST_SEED COUNT\n", stderr), 2;
    unsigned long long first = strtoull(arguments[3], NULL, 10);
    long runs = atol(arguments[4]);
    use_folders(arguments[1], arguments[2]);
    remove_files();
    for (long i = 0; i < runs; i++) run(first + i);

    if (runs < ENOUGH_RUNS) {
        printf("skipped: to see each call accepted and refused takes %d runs\n", ENOUGH_RUNS);
    } else if (!has_every_outcome()) {
        return 1;
    } else if (checked.tight < checked.nodes / 2) {
        return printf("only %ld of %ld nodes had a tight bound\n", checked.tight, checked.nodes), 1;
    }
    printf("random: %ld runs agreed on %ld nodes (%ld within 1%%) and %ld reads\n", runs,
           checked.nodes, checked.tight, checked.reads);
    return 0;
}
