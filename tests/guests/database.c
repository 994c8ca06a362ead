// Works on a SQLite database, with SQLite unchanged and at its default settings.
//
//   grow FILE    commits one transaction after another, and prints the number of each once it has
//   check FILE   prints what `integrity_check` says, the last number, and how many are there
//   time FILE N  times inserting N rows of 1 KiB, reading them in order, and reading N at random

#include <sqlite3.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static sqlite3 *database;

static void require(int holds) {
    if (!holds) fprintf(stderr, "%s\n", sqlite3_errmsg(database)), exit(1);
}

static int print_row(void *unused, int count, char **values, char **names) {
    for (int i = 0; i < count; i++) printf("%s\n", values[i]);
    return fflush(stdout);
}

static void run(const char *sql) { require(!sqlite3_exec(database, sql, print_row, NULL, NULL)); }

static void timed(const char *name, const char *sql, int times, int range) {
    struct timespec start, end;
    sqlite3_stmt *statement;
    uint64_t state = 1;
    clock_gettime(CLOCK_MONOTONIC, &start);
    run("BEGIN");
    require(!sqlite3_prepare_v2(database, sql, -1, &statement, NULL));
    for (int i = 0; i < times; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        sqlite3_bind_int(statement, 1, range ? (state >> 33) % range : i);
        while (sqlite3_step(statement) == SQLITE_ROW) require(sqlite3_column_blob(statement, 0) != NULL);
        require(!sqlite3_reset(statement));
    }
    sqlite3_finalize(statement);
    run("COMMIT");
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%s %.1f\n", name, (end.tv_sec - start.tv_sec) * 1e3 + (end.tv_nsec - start.tv_nsec) / 1e6);
}

int main(int argc, char **argv) {
    if (argc < 3) return 64;
    require(!sqlite3_open(argv[2], &database));
    run("CREATE TABLE IF NOT EXISTS rows(number INTEGER PRIMARY KEY, content);"
        "CREATE TABLE IF NOT EXISTS churn(slot INTEGER PRIMARY KEY, content)");

    // Now and then a transaction is larger than a store's log takes.
    while (!strcmp(argv[1], "grow"))
        run("BEGIN; INSERT INTO rows(content) VALUES (randomblob(20));"
            "REPLACE INTO churn VALUES (abs(random()) % 4, randomblob(iif(random() % 50, abs(random()) % 20000, 1200000)));"
            "COMMIT; SELECT max(number) FROM rows");
    if (!strcmp(argv[1], "check")) run("PRAGMA integrity_check; SELECT coalesce(max(number), 0), count(*) FROM rows");
    if (!strcmp(argv[1], "time") && argc == 4) {
        int rows = atoi(argv[3]);
        timed("inserts", "INSERT INTO rows VALUES (?, randomblob(1000))", rows, 0);
        timed("reads in order", "SELECT content FROM rows WHERE number >= ?", 1, 0);
        timed("reads at random", "SELECT content FROM rows WHERE number = ?", rows, rows);
    }
    return sqlite3_close(database);
}
