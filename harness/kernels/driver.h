/* What each variant tells the driver about its kernel. */
enum { HARNESS_FLOATING, HARNESS_INTEGER, HARNESS_TRUTH };

struct harness_array {
    const char *name;
    long count;
    int element_bytes;
    int kind;
    int written;
    int updated;          /* read as well as written, so each call needs it restored */
    long side;            /* of a square matrix; otherwise 0 */
    int dominant;         /* it gets a heavy diagonal */
    double low, high;     /* the range of its input, if they differ */
    int from_file;        /* its input is in input_NAME */
    void *global;         /* where it lies, unless the driver allocates it */
    int preset;           /* the source initialises it */
};

extern const struct harness_array harness_arrays[];
extern const int harness_array_count;
void harness_call(void **arrays);
