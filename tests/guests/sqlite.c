// Runs the SQL on its standard input against a database, with SQLite unchanged, and prints the rows.

#include <sqlite3.h>
#include <stdio.h>

static int print_row(void *unused, int count, char **values, char **names) {
    for (int i = 0; i < count; i++) printf("%s%c", values[i] ? values[i] : "", i + 1 < count ? '|' : '\n');
    return 0;
}

int main(int argc, char **argv) {
    static char sql[1 << 16];
    sqlite3 *database;
    if (argc != 2 || !fread(sql, 1, sizeof sql - 1, stdin)) return 64;
    if (sqlite3_open(argv[1], &database) || sqlite3_exec(database, sql, print_row, NULL, NULL)) {
        fprintf(stderr, "%s\n", sqlite3_errmsg(database));
        return 1;
    }
    return sqlite3_close(database);
}
