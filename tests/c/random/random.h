/* What the parts of the random test share. main.c says what the test proves. */
#define _XOPEN_SOURCE 700
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tannin_toy.h>

#define LENGTH(list) ((int)(sizeof(list) / sizeof *(list)))
#define ONE_OF(type, ...) ((type[]){__VA_ARGS__})[below(LENGTH(((type[]){__VA_ARGS__})))]
#define BOTH(side) for (int side = 0; side < 2; side++)

enum { CPU, REF };
enum { MAX_ARGUMENTS = 14, MAX_LIST = 4, MAX_HANDLES = 2048, MAX_ELEMENTS = 1 << 16 };

/* What a call gives. Those before NUMBER are handles. */
typedef enum {
    SESSION, TENSOR, PLAN, BUFFER, ARRAY, READER, OPTIMIZER, GENERATOR, CHECKPOINT, GGUF, WRITER,
    TOKENIZER, PIPELINE, LLM, REPLY,
    NUMBER,  /* Negative if refused. */
    /* For the rest, only a new message shows a refusal. */
    INTEGER, REAL, STRING, ADDRESS, NOTHING
} kind;

/* The traits of a call. */
enum {
    RUNS = 1,      /* It computes. */
    QUICK = 2,     /* It takes no longer for a vast tensor. */
    OWN = 4,       /* Its answer depends on the back end. */
    DERIVED = 8,   /* Its answer is the same only while the twins hold the same bits. */
    TOTAL = 16,    /* It need never be refused. */
    FREES = 32,
    AS_INPUT = 64,
    AS_WEIGHT = 128,
    ONCE = 256     /* It concerns the process, so it is made once for both twins. */
};

/* What an argument asks of a handle. */
enum {
    INPUT = 1, WEIGHT = 2, LEAF = INPUT | WEIGHT,
    INTS = 4, FLOATS = 8, BOOLS = 1 << 16,
    NEWEST = 16,
    ANCESTOR = 32,  /* Of the newest tensor. */
    BROADCAST = 64,
    OR_NONE = 128, OR_NULL = 256,
    IGNORED = 512,
    FRESH = 1024,
    NAMED = 2048,
    LIKE_INPUT = 4096 /* A list follows the tensors that the first operand was made of. */
};

typedef union { void *p; int64_t i; double d; } value;
typedef struct { int rank; int64_t lengths[TNN_MAX_RANK + 1]; } shape;

/* One object, as each twin knows it. */
typedef struct handle {
    kind kind;
    void *of[2];
    struct handle *session;
    bool is_dead;
    int role; /* INPUT, WEIGHT or 0. */
    struct handle *parents[2 * MAX_LIST];
    int parent_count;
} handle;

/* The lengths that the letters and the star of a call's patterns stand for, or -1. */
typedef struct { int64_t letters[26]; shape star; } bindings;

typedef struct call call;
typedef struct parameter parameter;
typedef void drawer(call *c, const parameter *p, value twins[2]);
struct parameter { drawer *draw; double low, high; const char *pattern; };

typedef struct {
    const char *name;
    value (*invoke)(const value *arguments);
    kind gives;
    int traits;
    parameter parameters[MAX_ARGUMENTS + 1];
} row;

struct call {
    const row *row;
    value arguments[2][MAX_ARGUMENTS], results[2];
    char text[1024];
    bool is_spoiled; /* The argument now being drawn is to be a bad one. */
    bool must_fail, has_odd_real;
    bindings bound;
    int dtype;
    handle *session, *newest, *given[4 * MAX_LIST];
    int given_count;
    size_t count, offset;                 /* Of the last list or range that was drawn. */
    size_t out_size, out_unit, skew;      /* Of the memory that the call may fill. */
    bool is_capacity;                     /* The call may take any count as the room it has. */
    void *lists[2][2][MAX_LIST + 1], *made[2][MAX_LIST + 1];
    int list_count;
    kind made_kind;
    int64_t lengths[TNN_MAX_RANK + 2];
    int axes[TNN_MAX_RANK + 2];
    const char *written[2], *last_text;
};

/* The state of one run, which starts as zeros. */
extern struct world {
    handle handles[MAX_HANDLES], *session;
    int handle_count;
    bool odd_data, odd_sizes;  /* Whether NaN and the like, and vast sizes, are drawn. */
    bool has_odd_real;         /* An op has taken a setting such as an eps of 0. */
    bool has_toy_adamw;        /* Its settings and its moments are any tensors at all. */
    bool differs;              /* Rounding has left the twins with different bits. */
    bool is_vast, is_costly;   /* Something is too large to compute; it could yet be allocated. */
    bool is_unrehearsed;       /* The rehearsal of this call was refused as out of order. */
    bool is_over;              /* The twins have parted, for a reason that is no fault. */
    double greatest, greatest_leaf, greatest_inverse; /* Of the magnitudes so far. */
    int loans;
    size_t lent;
    tnn_interrupt interrupt;
} world;

/* dice.c */
void seed_dice(uint64_t seed);
int below(int bound);
int between(int low, int high);
bool one_in(int times);
double uniform(double low, double high);

/* journal.c */
void open_journal(uint64_t seed);
void note(const char *format, ...);
void show(call *c, const char *format, ...);
void fail(const char *format, ...);

/* handles.c */
handle *find_handle(kind kind, void *on_cpu);
handle *keep_handle(kind kind, void *on_cpu, void *on_ref, const call *maker);
handle *newest(kind kind);
bool is_usable(const handle *h, kind kind);
bool is_ancestor(const handle *h, const handle *of);
int dtype_of(const handle *h);
shape shape_of(const handle *h);
double bytes_of(const handle *h);
void bury(handle *h, bool only_its_graph);
void free_handles(void);
void measure_size(const handle *h);
void measure_sizes(void);

/* shapes.c */
double elements(shape s);
double bytes(int dtype, shape s);
bool matches(bindings *bound, const char *pattern, shape s, bool may_broadcast);
shape invent(bindings *bound, const char *pattern, bool may_broadcast);
int invent_dtype(shape s);

/* operands.c, numbers.c, data.c and texts.c draw the arguments. */
drawer draw_session, draw_handle, draw_list, draw_made, draw_plan;
drawer draw_integer, draw_extreme, draw_letter, draw_real, draw_dtype, draw_shape, draw_axes;
drawer draw_up_to, draw_count, draw_offset, draw_presence;
drawer draw_data, draw_room, draw_loan;
drawer draw_name, draw_backend, draw_twin_backend, draw_new_path, draw_old_path;
drawer draw_text, draw_fixture, draw_model_for_task, draw_own_path;
enum { LOG, FOLDER, LINK }; /* The paths of draw_own_path. */
void check_room(const call *c);
void check_written_file(const call *c);
void use_folders(const char *scratch, const char *fixtures);
void remove_files(void);

/* table.c */
extern const row rows[];
extern const int row_count;
const row *row_named(const char *name);

/* twins.c */
call new_call(const row *row);
bool is_comparable(const call *c);
bool perform(call *c, bool may_spoil);
bool perform_named(const char *name, bool may_spoil);
bool has_every_outcome(void);

/* effects.c */
void before_call(call *c);
void after_call(call *c, bool is_accepted);
void forget_graphs(void);

/* rehearsal.c */
typedef struct { long nodes, tight, reads; } tally;
extern tally checked;
void begin_rehearsals(void);
void rehearse(handle *session, void *const plan[2]);
void audit(bool adopt_differences);

/* tolerance.c */
void begin_plan(void);
void vet(const tnn_comparison *node);

/* pairs.c */
void forget_pairs(void);
void allow_pairs(const void *on_cpu, const void *on_ref, size_t size);
void check_pairs(const char *what, const void *on_cpu, const void *on_ref, size_t size, bool odd);
