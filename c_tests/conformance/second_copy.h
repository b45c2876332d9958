#ifndef RAWBUF_TESTS_SECOND_COPY_H
#define RAWBUF_TESTS_SECOND_COPY_H

// Loads the library that `rb` belongs to once more, with statics of its own, and gives its dlopen
// handle.
void* open_second_copy(void);

#endif
