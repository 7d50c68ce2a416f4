/* Draws texts, names and paths. Each twin writes files of its own, and both read the CPU's. */
#include "random.h"

enum { MAX_PATH = 4096, MAX_FILE = 16 * MAX_ELEMENTS };

static const char *const extensions[] = {"gguf", "safetensors", "npy"};
static char paths[2][LENGTH(extensions)][MAX_PATH], absent[MAX_PATH];
static const char *const own_names[] = {[LOG] = "log", [FOLDER] = "folder", [LINK] = "link"};
static char own_paths[LENGTH(own_names)][MAX_PATH];
static const char *folder, *fixtures;
static int last_written;

void use_folders(const char *scratch, const char *of_fixtures) {
    folder = scratch, fixtures = of_fixtures;
    for (int i = 0; i < LENGTH(own_names); i++) {
        snprintf(own_paths[i], MAX_PATH, "%s/random_%s", folder, own_names[i]);
    }
    snprintf(absent, sizeof absent, "%s/absent/random.gguf", folder);
    for (int i = 0; i < LENGTH(extensions); i++) {
        BOTH(side) snprintf(paths[side][i], MAX_PATH, "%s/twin%d.%s", folder, side, extensions[i]);
    }
}

void remove_files(void) {
    for (int i = 0; i < LENGTH(extensions); i++) BOTH(side) remove(paths[side][i]);
    for (int i = 0; i < LENGTH(own_paths); i++) remove(own_paths[i]);
    last_written = 0;
}

static void give(call *c, const char *on_cpu, const char *on_ref, value twins[2]) {
    twins[CPU].p = (void *)on_cpu;
    twins[REF].p = (void *)on_ref;
    show(c, on_cpu ? "\"%s\"" : "NULL", on_cpu);
}

/* Mostly the parameter's pattern, so that what one call names another finds. */
void draw_name(call *c, const parameter *p, value twins[2]) {
    const char *name = one_in(4) ? ONE_OF(const char *, "a", "b", "c") : p->pattern;
    if (c->is_spoiled) name = ONE_OF(const char *, NULL, NULL, "", "\xFF\xC3", "\"\n", "tannin.a");
    give(c, name, name, twins);
}

static const char *one_of(const char *all) {
    const char *chosen = all;
    for (int seen = 1; *all; all += strlen(all) + 1) chosen = one_in(seen++) ? all : chosen;
    return chosen;
}

void draw_text(call *c, const parameter *p, value twins[2]) {
    c->last_text = one_of(p->pattern);
    if (c->is_spoiled) draw_name(c, p, twins);
    else give(c, c->last_text, c->last_text, twins);
}

void draw_backend(call *c, const parameter *p, value twins[2]) {
    (void)p;
    const char *name = c->is_spoiled ? ONE_OF(const char *, NULL, "", "cuda:99", "\xFF")
                                     : ONE_OF(const char *, "CPU", "ref");
    give(c, name, name, twins);
}

void draw_twin_backend(call *c, const parameter *p, value twins[2]) {
    if (c->is_spoiled) draw_backend(c, p, twins);
    else give(c, "CPU", "REF", twins);
}

static void give_bad_path(call *c, value twins[2]) {
    const char *path = ONE_OF(const char *, NULL, "", absent);
    give(c, path, path, twins);
}

/* `low` and `high` bound the extension. */
void draw_new_path(call *c, const parameter *p, value twins[2]) {
    if (c->is_spoiled) {
        give_bad_path(c, twins);
        return;
    }
    last_written = between(p->low, p->high);
    BOTH(side) c->written[side] = paths[side][last_written];
    give(c, c->written[CPU], c->written[REF], twins);
}

void draw_old_path(call *c, const parameter *p, value twins[2]) {
    const char *path = paths[CPU][p->low == p->high ? (int)p->low : last_written];
    if (c->is_spoiled) path = ONE_OF(const char *, folder, paths[CPU][below(LENGTH(extensions))]);
    if (c->is_spoiled && one_in(2)) give_bad_path(c, twins);
    else give(c, path, path, twins);
}

void draw_own_path(call *c, const parameter *p, value twins[2]) {
    if (c->is_spoiled) give_bad_path(c, twins);
    else give(c, own_paths[(int)p->low], own_paths[(int)p->low], twins);
}

static void give_model(call *c, const char *root, const char *between, const char *name,
                       const parameter *p, value twins[2]) {
    static char path[MAX_PATH];
    snprintf(path, sizeof path, "%s/%s%s", root, between, name);
    if (c->is_spoiled) draw_old_path(c, p, twins);
    else give(c, path, path, twins);
}

void draw_fixture(call *c, const parameter *p, value twins[2]) {
    give_model(c, fixtures, "", one_of(p->pattern), p, twins);
}

/* The task is the argument before it. */
void draw_model_for_task(call *c, const parameter *p, value twins[2]) {
    give_model(c, folder, "models/", c->last_text, p, twins);
}

void check_written_file(const call *c) {
    static char contents[2][MAX_FILE];
    size_t sizes[2];
    if (!c->written[CPU]) return;
    BOTH(side) {
        FILE *file = fopen(c->written[side], "rb");
        if (!file) fail("it wrote no file");
        sizes[side] = fread(contents[side], 1, MAX_FILE, file);
        fclose(file);
    }
    if (world.differs) return;
    if (sizes[CPU] != sizes[REF]) fail("the twins wrote files of different sizes");
    check_pairs("the file", contents[CPU], contents[REF], sizes[CPU], false);
}
