// Finds the chunks of a buffer that may differ from a snapshot. See sieve.rs. After a change, run scripts/sieve-ptx.

typedef unsigned long long Word;

// What a number is. All but the floats are compared exactly.
enum Format { EXACT, F16, BF16, F32, F64 };

// The bits of a number of 1, 2, 4 or 8 bytes. In a packed record it need not be aligned.
__device__ Word bits_at(const unsigned char *at, Word size) {
    const bool is_aligned = ((Word)at & (size - 1)) == 0;
    if (is_aligned && size == 8) return *(const Word *)at;
    if (is_aligned && size == 4) return *(const unsigned *)at;
    Word bits = 0;
#pragma unroll 1
    for (Word byte = 0; byte < size; byte++) bits |= (Word)at[byte] << 8 * byte;
    return bits;
}

__device__ double as_double(Word bits) {
    union {
        Word bits;
        double value;
    } number = {bits};
    return number.value;
}

__device__ float as_float(unsigned bits) {
    union {
        unsigned bits;
        float value;
    } number = {bits};
    return number.value;
}

__device__ double value_of(Word bits, Word format) {
    if (format == F64) return as_double(bits);
    if (format == F32) return as_float(bits);
    if (format == BF16) return as_float(bits << 16);
    const Word sign = bits >> 15 << 63, exponent = bits >> 10 & 31, fraction = bits & 1023;
    if (exponent == 0) return (sign ? -1.0 : 1.0) * fraction / (1 << 24);
    // The highest exponent stands for infinity or NaN in both formats. The others differ by their biases.
    return as_double(sign | (exponent == 31 ? 2047 : exponent - 15 + 1023) << 52 | fraction << 42);
}

__device__ bool is_finite(double value) { return value - value == 0; }

__device__ double magnitude(double value) { return value < 0 ? -value : value; }

// A block takes `per_chunk` elements of `stride` bytes, each with `count` numbers of `size` bytes from `offset` on. It
// sets its flag if any of them is not close to the wanted one.
extern "C" __global__ void sieve(const unsigned char *now, const unsigned char *wanted, unsigned char *flags, Word elements,
                                 Word per_chunk, Word stride, Word offset, Word count, Word size, Word format,
                                 double tolerance, double margin, Word ignores_undefined) {
    const Word first = blockIdx.x * per_chunk, end = first + per_chunk < elements ? first + per_chunk : elements;
    bool differs = false;
    for (Word number = first * count + threadIdx.x; number < end * count; number += blockDim.x) {
        const Word element = count == 1 ? number : number / count;
        const Word place = element * stride + offset + (number - element * count) * size;
        const Word own_bits = bits_at(now + place, size), wanted_bits = bits_at(wanted + place, size);
        if (own_bits == wanted_bits) continue;
        if (format != EXACT) {
            const double own = value_of(own_bits, format), right = value_of(wanted_bits, format);
            if (!is_finite(right) && (ignores_undefined || (own != own && right != right))) continue;
            if (is_finite(own) && is_finite(right) && magnitude(own - right) <= tolerance * magnitude(right) + margin) continue;
        }
        differs = true;
    }
    if (differs) flags[blockIdx.x] = 1;
}
