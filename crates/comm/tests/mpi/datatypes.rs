//! Flattening random nested datatypes, with `MPI_Pack` as the oracle.

use khumbu_comm::mpi::flatten;
use khumbu_comm::mpi::rsmpi::ffi::{self, MPI_Datatype};
use khumbu_comm::mpi::rsmpi::raw::AsRaw;
use khumbu_comm::{Error, Primitive};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

struct Raw(MPI_Datatype);

// SAFETY: the handles are made by MPI, and never freed.
unsafe impl AsRaw for Raw {
    type Raw = MPI_Datatype;

    fn as_raw(&self) -> MPI_Datatype {
        self.0
    }
}

#[allow(clippy::unnecessary_cast, reason = "the constants' types differ between MPI libraries")]
fn random_type(rng: &mut SmallRng, depth: usize) -> MPI_Datatype {
    // SAFETY: MPI's constants never change.
    let named = unsafe {
        [ffi::RSMPI_UINT8_T, ffi::RSMPI_INT16_T, ffi::RSMPI_FLOAT, ffi::RSMPI_DOUBLE, ffi::RSMPI_DOUBLE_COMPLEX]
    };
    if depth == 0 {
        return named[rng.random_range(0..named.len())];
    }
    let parts = [depth - 1, rng.random_range(0..depth), 0].map(|depth| random_type(rng, depth));
    let mut three = |low: i32, high: i32| [(); 3].map(|()| rng.random_range(low..=high));
    let ([count, length, _], lengths, starts, [which, stride, _]) =
        (three(1, 3), three(1, 3), three(-4, 9), three(0, 11));
    let (bytes, stride) = (three(-8, 40).map(|place| place as ffi::MPI_Aint * 8), [-3, 2, 5][stride as usize % 3]);
    let (corner, kinds, [fortran, ..]) = (three(0, 2), three(0, 3), three(0, 1));
    let sizes: [i32; 3] = std::array::from_fn(|index| lengths[index] + corner[index] + 1);
    let order = [ffi::MPI_ORDER_C, ffi::MPI_ORDER_FORTRAN][fortran as usize] as i32;
    let dealt = kinds.map(|kind| {
        [ffi::MPI_DISTRIBUTE_NONE, ffi::MPI_DISTRIBUTE_BLOCK, ffi::MPI_DISTRIBUTE_CYCLIC, ffi::MPI_DISTRIBUTE_CYCLIC]
            [kind as usize] as i32
    });
    let (by, grid) = (
        kinds.map(|kind| if kind == 3 { 2 } else { ffi::MPI_DISTRIBUTE_DFLT_DARG as std::ffi::c_int }),
        kinds.map(|kind| kind.min(1) + 1),
    );
    let (ranks, wide) = (grid[..count as usize].iter().product(), sizes.map(|size| size + 1));
    let (old, mut made) = (parts[0], parts[0]);
    let new = &raw mut made;
    // SAFETY: each array has three entries, and `count` is at most that.
    let code = unsafe {
        match which {
            0 => ffi::MPI_Type_dup(old, new),
            1 => ffi::MPI_Type_contiguous(count, old, new),
            2 => ffi::MPI_Type_vector(count, length, stride, old, new),
            3 => ffi::MPI_Type_create_hvector(count, length, bytes[0] | 8, old, new),
            4 => ffi::MPI_Type_indexed(count, lengths.as_ptr(), starts.as_ptr(), old, new),
            5 => ffi::MPI_Type_create_hindexed(count, lengths.as_ptr(), bytes.as_ptr(), old, new),
            6 => ffi::MPI_Type_create_indexed_block(count, length, starts.as_ptr(), old, new),
            7 => ffi::MPI_Type_create_hindexed_block(count, length, bytes.as_ptr(), old, new),
            8 => ffi::MPI_Type_create_struct(count, lengths.as_ptr(), bytes.as_ptr(), parts.as_ptr(), new),
            9 => ffi::MPI_Type_create_resized(old, bytes[0], bytes[1].abs() + 8, new),
            10 => {
                ffi::MPI_Type_create_subarray(count, sizes.as_ptr(), lengths.as_ptr(), corner.as_ptr(), order, old, new)
            }
            _ => ffi::MPI_Type_create_darray(
                ranks,
                starts[0].rem_euclid(ranks),
                count,
                wide.as_ptr(),
                dealt.as_ptr(),
                by.as_ptr(),
                grid.as_ptr(),
                order,
                old,
                new,
            ),
        }
    };
    assert_eq!(code, 0);
    made
}

pub fn agree_with_pack(library: &str) -> Result<(), Error> {
    let mut rng = SmallRng::seed_from_u64(0);
    let memory: Vec<u8> = (0..1 << 23).map(|_| rng.random()).collect();
    let (origin, mut compared) = (memory.len() / 2, 0);
    for case in 0..3000 {
        let mut raw = random_type(&mut SmallRng::seed_from_u64(case), case as usize % 4);
        let flat = flatten(&Raw(raw))?;
        let ours = flat.hindexed([(origin as isize, 2)]);
        let Ok(ours) = ours.pack(&memory) else { continue };
        let (mut packed, mut position, mut size) = (vec![0u8; ours.len() + 8], 0, 0);
        // SAFETY: the type is valid, and packing ours has shown it to lie within the memory.
        let code = unsafe {
            ffi::MPI_Type_commit(&mut raw);
            ffi::MPI_Type_size(raw, &mut size);
            ffi::MPI_Pack(
                memory.as_ptr().add(origin).cast(),
                2,
                raw,
                packed.as_mut_ptr().cast(),
                packed.len() as i32,
                &mut position,
                ffi::RSMPI_COMM_SELF,
            )
        };
        assert!(
            code == 0 && ours.len() == 2 * size as usize && ours.starts_with(&packed[..position as usize]),
            "case {case} differs"
        );
        compared += usize::from(position == 2 * size);
    }
    // MPICH 4.0 packs some contiguous types short of the size that it gives for them.
    assert!(
        compared > if library.starts_with("MPICH") { 2500 } else { 2900 },
        "only {compared} types were compared whole"
    );
    // SAFETY: MPI's constants never change.
    let complex = flatten(&Raw(unsafe { ffi::RSMPI_DOUBLE_COMPLEX }))?;
    assert_eq!((complex.runs()[0].primitive, complex.runs()[0].count), (Primitive::Float(8), 2));
    Ok(())
}
