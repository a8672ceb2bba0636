/* How to get from a frame to its caller's, by the unwind table (.eh_frame) of the file that has the code.
 *
 * A search of the stack for return addresses would also find those that earlier calls have left there.
 */
#include "supervisor.h"

#include <elf.h>
#include <sys/mman.h>

#define KNOWN_SLOTS 4096
#define MAX_SAVED_RULES 8

enum { BP = 6, SP = 7, RETURN_ADDRESS = 16 }; /* DWARF's numbers for them */
enum { INDEX_FORMAT = 0x3b031b01 }; /* what linkers write on x86-64 */

/* A place in a file. Past its end, each byte reads as 0. */
struct reader {
    const unsigned char *file;
    uint64_t size, at;
};

static uint64_t fixed(struct reader *reader, size_t bytes) {
    uint64_t value = 0;
    if (reader->at < reader->size && bytes <= reader->size - reader->at)
        memcpy(&value, reader->file + reader->at, bytes);
    reader->at += bytes;
    return value;
}

static int64_t variable(struct reader *reader, bool is_signed) {
    uint64_t value = 0, byte, shift = 0;
    do {
        value |= ((byte = fixed(reader, 1)) & 127) << shift;
        shift += 7;
    } while (byte & 128 && shift < 63);
    return is_signed && byte & 64 ? value | UINT64_MAX << shift : value;
}

/* The place in the file that the next four bytes point to. */
static uint64_t pointer(struct reader *reader) {
    uint64_t from = reader->at;
    return from + (int32_t)fixed(reader, 4);
}

/* Carries out the table's instructions up to `end`, or until they have passed `bytes` of the function's code. */
static void follow(struct reader *reader, uint64_t end, int64_t bytes, struct frame_rule *rule) {
    struct frame_rule saved[MAX_SAVED_RULES];
    for (int depth = 0; reader->at < end && reader->at < reader->size && bytes >= 0;) {
        int code = fixed(reader, 1), low = code & 63;
        int64_t number, place;
        switch (code & 0xc0 ? code & 0xc0 : code) {
        case 0x00: /* nop */
            break;
        case 0x40: /* advance_loc */
            bytes -= low;
            break;
        case 0x02 ... 0x04: /* advance_loc1, 2 and 4 */
            bytes -= fixed(reader, 1 << (code - 2));
            break;
        case 0x80: /* offset */
            place = -8 * variable(reader, false);
            rule->saved_bp = low == BP ? place : rule->saved_bp;
            break;
        case 0xc0: /* restore */
            rule->saved_bp = low == BP ? 0 : rule->saved_bp;
            break;
        case 0x07: /* undefined */
            if (variable(reader, false) == RETURN_ADDRESS)
                rule->base = OUTERMOST;
            break;
        case 0x0a: /* remember_state */
            saved[depth++ % MAX_SAVED_RULES] = *rule;
            break;
        case 0x0b: /* restore_state */
            *rule = depth ? saved[--depth % MAX_SAVED_RULES] : *rule;
            break;
        case 0x0c ... 0x0d: /* def_cfa, def_cfa_register */
            number = variable(reader, false);
            rule->base = number == SP ? FROM_SP : number == BP ? FROM_BP : NO_RULE;
            rule->size = code == 0x0c ? variable(reader, false) : rule->size;
            break;
        case 0x0e: /* def_cfa_offset */
            rule->size = variable(reader, false);
            break;
        case 0x2e: /* GNU_args_size */
            variable(reader, false);
            break;
        default:
            rule->base = NO_RULE;
            return;
        }
    }
}

/* `reader` is at an entry of the table. `code` is an address, less the difference between the table's address and
 * its place in the file. Returns false if the entry is not for that code. */
static bool read_entry(struct reader reader, uint64_t code, struct frame_rule *rule) {
    uint64_t end = fixed(&reader, 4), back = fixed(&reader, 4);
    end += reader.at - 4;
    struct reader common = {reader.file, reader.size, reader.at - 4 - back};
    uint64_t start = pointer(&reader), length = fixed(&reader, 4);
    if (!back || code - start >= length)
        return false;
    uint64_t common_end = fixed(&common, 4);
    common_end += common.at;
    common.at += 5; /* its id and its version */
    if (fixed(&common, 1) != 'z')
        return true;
    while (fixed(&common, 1))
        continue;
    for (int field = 0; field < 3; field++) /* two factors and a register, which are always the same */
        variable(&common, false);
    uint64_t common_extra = variable(&common, false), extra = variable(&reader, false);
    common.at += common_extra, reader.at += extra;
    follow(&common, common_end, 0, rule);
    follow(&reader, end, code - start, rule);
    return true;
}

static void search_index(struct reader reader, uint64_t code, struct frame_rule *rule) {
    uint64_t index = reader.at, format = fixed(&reader, 8), low = 0, high = fixed(&reader, 4), first = reader.at;
    if ((uint32_t)format != INDEX_FORMAT)
        return;
    while (high - low > 1) {
        uint64_t middle = (low + high) / 2;
        reader.at = first + 8 * middle;
        *((int32_t)fixed(&reader, 4) <= (int64_t)(code - index) ? &low : &high) = middle;
    }
    reader.at = first + 8 * low + 4;
    reader.at = index + (int32_t)fixed(&reader, 4);
    read_entry(reader, code, rule);
}

static bool copy(struct reader reader, uint64_t at, void *to, size_t bytes) {
    return at < reader.size && bytes <= reader.size - at && memcpy(to, reader.file + at, bytes);
}

static void look_up(struct reader reader, uint64_t offset, struct frame_rule *rule) {
    Elf64_Ehdr header;
    Elf64_Phdr segment, index = {0};
    Elf64_Shdr names, section;
    uint64_t address = 0;
    if (!copy(reader, 0, &header, sizeof header) || memcmp(header.e_ident, ELFMAG, SELFMAG))
        return;
    for (int n = 0; n < header.e_phnum && copy(reader, header.e_phoff + n * sizeof segment, &segment, sizeof segment); n++) {
        if (segment.p_type == PT_LOAD && offset - segment.p_offset < segment.p_filesz)
            address = segment.p_vaddr - segment.p_offset + offset;
        if (segment.p_type == PT_GNU_EH_FRAME)
            index = segment;
    }
    if ((reader.at = index.p_offset))
        return search_index(reader, address - index.p_vaddr + index.p_offset, rule);
    /* A static program often has the table with no index. */
    if (!copy(reader, header.e_shoff + header.e_shstrndx * sizeof names, &names, sizeof names))
        return;
    for (int n = 0; n < header.e_shnum && copy(reader, header.e_shoff + n * sizeof section, &section, sizeof section); n++) {
        char name[sizeof ".eh_frame"];
        if (!copy(reader, names.sh_offset + section.sh_name, name, sizeof name) || memcmp(name, ".eh_frame", sizeof name))
            continue;
        reader.at = section.sh_offset;
        while (reader.at - section.sh_offset < section.sh_size && reader.at < reader.size &&
               !read_entry(reader, address - section.sh_addr + section.sh_offset, rule)) {
            uint64_t length = fixed(&reader, 4);
            reader.at += length;
        }
    }
}

struct frame_rule frame_rule_at(pid_t thread, const struct code_range *range, uint64_t address) {
    static struct {
        uint64_t key;
        struct frame_rule rule;
    } known[KNOWN_SLOTS];
    uint64_t offset = address - range->start + range->offset, key = mixed(range->identity, offset);
    size_t slot = key % KNOWN_SLOTS;
    if (known[slot].key == key)
        return known[slot].rule;
    struct frame_rule rule = {NO_RULE, 0, 0};
    int fd = open_mapped(thread, &(struct mapping){range->start, range->end, range->offset, range->identity, ""});
    size_t size = lseek(fd, 0, SEEK_END);
    void *file = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (file != MAP_FAILED) {
        look_up((struct reader){file, size, 0}, offset, &rule);
        munmap(file, size);
    }
    known[slot].key = key;
    return known[slot].rule = rule;
}
