/* The words of the .def files. */

/* What a call gives: how to store it, its kind, and the call's traits. */
#define MAKES(kind, traits) (result.p =, kind, traits)
#define OP MAKES(TENSOR, 0)
#define NEW_INPUT MAKES(TENSOR, AS_INPUT)
#define NEW_WEIGHT MAKES(TENSOR, AS_WEIGHT)
#define CODE(traits) (result.i =, NUMBER, traits)
#define STATUS CODE(0)
#define QUERY CODE(QUICK)
#define RUN CODE(RUNS)
#define AN_INTEGER (result.i =, INTEGER, QUICK)
#define A_REAL (result.d =, REAL, QUICK)
#define A_STRING(traits) (result.p = (void *), STRING, QUICK | traits)
#define AN_ADDRESS (result.p = (void *), ADDRESS, QUICK)
#define VOID (, NOTHING, QUICK)
#define FREE (, NOTHING, QUICK | TOTAL | FREES)

/* An argument: its member of `value`, and then its `parameter`. shapes.c explains the patterns. */
#define S (p, draw_session, SESSION, 0, NULL)
#define IGNORED_S (p, draw_session, SESSION, IGNORED, NULL)
#define H(kind) (p, draw_handle, kind, NEWEST, NULL)
#define ANY_H(kind) (p, draw_handle, kind, 0, NULL)
#define ANY_PLAN (p, draw_plan, PLAN, OR_NONE, NULL)
#define TW(wishes, pattern) (p, draw_handle, TENSOR, wishes, pattern)
#define T(pattern) TW(0, pattern)
#define X T("_")
#define LAST TW(NEWEST, "_")
#define INDICES(pattern) TW(INTS, pattern)
#define AW(wishes, pattern) (p, draw_handle, ARRAY, wishes, pattern)
#define A(pattern) AW(0, pattern)
#define TENSORS(wishes, pattern) (p, draw_list, TENSOR, wishes, pattern), COUNT
#define ARRAYS(wishes, pattern) (p, draw_list, ARRAY, wishes, pattern), COUNT
#define MADE(kind) (p, draw_made, kind, 0, NULL)
#define SOME_MADE(kind) (p, draw_made, kind, 1, NULL), COUNT

#define N(low, high) (i, draw_extreme, low, high, NULL)
#define N_OR_AUTO(low, high) (i, draw_extreme, low, high, "a")
#define WORDS(low, high) (i, draw_extreme, low, high, "4")
#define MODEST(low, high) (i, draw_integer, low, high, NULL)
#define UP_TO(most) (i, draw_up_to, 0, most, NULL)
#define FLAG N(0, 1)
#define BIT(flag) (i, draw_extreme, 0, flag, "b")
#define AXIS N(-2, 1)
#define L(letter) (i, draw_letter, 1, 0, letter)
#define STRIDE_OF(letter) (i, draw_letter, 4, 0, letter)
#define R(low, high) (d, draw_real, low, high, NULL)
#define EPS R(1e-2, 1)
#define DTYPE(pattern) (i, draw_dtype, 0, 0, pattern)
#define SHAPE(pattern) (p, draw_shape, 0, 0, pattern), COUNT
#define OPEN_SHAPE(pattern) (p, draw_shape, 1, 0, pattern), COUNT
#define SOME_AXES (p, draw_axes, 0, 0, NULL), COUNT
#define ALL_AXES (p, draw_axes, 1, 0, NULL), COUNT
#define COUNT (i, draw_count, 0, 0, NULL)

#define DATA(size, dtype, extent) (p, draw_data, size, dtype, extent), COUNT
#define ROOM(size, extent) (p, draw_room, size, 0, extent), COUNT
#define ROOM_FOR(size, most) (p, draw_room, size, most, "any"), COUNT
#define JUST(type, count) (p, draw_room, sizeof(type), count, "just")
#define TEXT ROOM_FOR(1, 300)
#define EVEN(drawer) (i, drawer, 1, 0, NULL) /* Once the twins differ. */
#define BYTES_IN (p, draw_data, 1, 0, "bytes"), EVEN(draw_offset), EVEN(draw_count)
#define BYTES_OUT (p, draw_room, 1, 0, "bytes"), (i, draw_offset, 0, 0, NULL), COUNT
#define LOAN (p, draw_loan, 0, 0, NULL), COUNT
#define GIVEN(pointer) (i ? pointer : NULL, draw_presence, 0, 0, NULL)
#define NO_CONTEXT GIVEN(NULL)

#define NAME(usual) (p, draw_name, 0, 0, usual)
#define TENSOR_NAME NAME("demo.tensor")
/* One of several, each of which ends in \0. */
#define TEXTS(all) (p, draw_text, 0, 0, all)
#define FIXTURE(all) (p, draw_fixture, 0, 0, all)
#define MODEL_FOR_TASK (p, draw_model_for_task, 0, 0, NULL)
#define OWN_PATH(which) (p, draw_own_path, which, 0, NULL)
#define BACKEND (p, draw_backend, 0, 0, NULL)
#define TWIN_BACKEND (p, draw_twin_backend, 0, 0, NULL)
/* 0 is GGUF, 1 safetensors and 2 npy. */
#define NEW_PATH(low, high) (p, draw_new_path, low, high, NULL)
#define OLD_PATH(low, high) (p, draw_old_path, low, high, NULL)
