/* Prints the entry that a file's digit names; after an s, it clears that entry. It has a planted bug. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int lookup(const int *table, char digit) {
    return table[digit - '0'];
}

static void store(int *table, char digit) {
    table[digit - '0'] = 0;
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
    int *table = malloc(4 * sizeof *table);
    for (int i = 0; i < 4; i++)
        table[i] = i * i;
    if (line[0] == 's')
        store(table, line[1]);
    else
        printf("%d\n", lookup(table, line[0]));
    free(table);
    return 0;
}
