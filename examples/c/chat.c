/* Streams a language model's answer to a question.
 *
 *     cc chat.c $(pkg-config --cflags --libs tannin) -o chat
 *     ./chat smollm2-q8_0.gguf "Name three rivers."
 */
#include <stdio.h>

#include <tannin.h>

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "Usage: %s MODEL QUESTION\n", argv[0]);
        return 2;
    }
    tnn_message question = {"user", argv[2], NULL};
    tnn_llm *llm = tnn_llm_open(argv[1], NULL);
    tnn_reply *reply = llm ? tnn_llm_chat(llm, &question, 1, "{\"max_tokens\": 200}") : NULL;

    char text[256];
    int64_t size = -1;
    while (reply && (size = tnn_reply_read(reply, text, sizeof text)) > 0) {
        fwrite(text, 1, size, stdout);
        fflush(stdout);
    }
    if (size < 0) fprintf(stderr, "tannin: %s\n", tnn_last_error());
    else putchar('\n');

    tnn_reply_free(reply);
    tnn_llm_free(llm);
    return size < 0;
}
