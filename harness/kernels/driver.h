/* What each variant tells the driver about its kernel. */
struct harness_array {
    const char *name;
    long count;
    int element_bytes;
    int written;
    int updated;          /* read as well as written, so each call needs it restored */
    long dominant_side;   /* if not 0, the side of a square matrix that gets a heavy diagonal */
};

extern const struct harness_array harness_arrays[];
extern const int harness_array_count;
void harness_call(void **arrays);
