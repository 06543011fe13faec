/* Follows the letters in a file: d deletes the note, and p prints it. It has a planted bug. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void show(const char *note) {
    putchar(note[0]);
}

int main(int argc, char **argv) {
    char line[256] = "";
    FILE *file = argc == 2 ? fopen(argv[1], "r") : NULL;
    if (!file) {
        fputs("usage: target FILE\n", stderr);
        return 2;
    }
    fgets(line, sizeof line, file);
    fclose(file);
    char *note = strdup("!");
    for (char *letter = line; *letter; letter++) {
        if (*letter == 'd')
            free(note);
        if (*letter == 'p')
            show(note);
    }
    return 0;
}
