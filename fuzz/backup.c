/* The entries of a backup, in a message whose checksums are right. It is restored or refused. */
#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#include "base/packing.h"
#include "cli/backup.h"
#include "fuzz.h"

static void write_file(const char *path, struct text text)
{
    FILE *file = fopen(path, "w");
    require(file && fwrite(text.bytes, 1, text.size, file) == text.size && fclose(file) == 0);
}

static int remove_file(const char *path, __attribute__((unused)) const struct stat *status,
                       __attribute__((unused)) int type, __attribute__((unused)) struct FTW *walk)
{
    return remove(path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char folder[] = "/dev/shm/penstock-fuzz-XXXXXX", rules[64], backup[64];
    require(mkdtemp(folder));
    snprintf(rules, sizeof rules, "%s/rules.yaml", folder);
    snprintf(backup, sizeof backup, "%s/backup", folder);
    write_file(rules, TEXT("store: file:state?size=256KiB\nname_clients: true\nrules: [{name: a, "
                           "limit: 9/month, meter: true, overrides: {name: b, limit: 9/year}}]"));
    struct buffer file = {0};
    buffer_add(&file, TEXT(BACKUP_MAGIC));
    size_t mark = pack_message(&file);
    buffer_add(&file, (struct text){(const char *)data, size});
    pack_message_end(&file, mark);
    write_file(backup, buffer_text(&file));
    buffer_free(&file);
    optind = 0;
    int status =
        restore_main(4, (char *[]){(char[]){"restore"}, backup, (char[]){"--rules"}, rules, NULL});
    require(status == EXIT_DONE || status == EXIT_ERROR);
    require(nftw(folder, remove_file, 4, FTW_DEPTH | FTW_PHYS) == 0);
    return 0;
}
