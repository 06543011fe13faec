/* Greets the name in a file. It has a planted bug. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void greet(const char *line) {
    char name[8];
    strcpy(name, line);
    printf("Hello, %s", name);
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
    greet(line);
    return 0;
}
