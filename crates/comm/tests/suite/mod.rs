//! The conformance suite, which thread ranks and MPI both pass.

use khumbu_comm::{BitXor, Comm, Datatype, Distribution, Error, Hybrid, Max, Min, Order, Primitive, Product, Sum};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

type Result = std::result::Result<(), Error>;

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::AnyBitPattern)]
#[repr(C)]
struct Padded {
    key: u8,
    origin: u64,
}

pub fn all(comm: &Comm) -> Result {
    for comm in [comm.clone(), comm.split(comm.rank() % 2, comm.size() - comm.rank())?] {
        [messages, movement, reductions, sorts, nodes, layouts, misuse].iter().try_for_each(|test| test(&comm))?;
    }
    Ok(())
}

fn messages(comm: &Comm) -> Result {
    let (rank, size) = (comm.rank(), comm.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let data = |rank: usize, length: usize| {
        (0..length).map(|i| Padded { key: i as u8, origin: rank as u64 }).collect::<Vec<_>>()
    };
    let other = comm.duplicate()?;
    for length in [0, 1, 20_000] {
        // Tags and communicators keep messages apart, and one tag keeps them in order.
        let sends = [
            other.start_send(data(99, 2), next, 1)?,
            comm.start_send(data(rank, length), next, 1)?,
            comm.start_send(data(rank, 3), next, 1)?,
        ];
        let mut late = comm.start_receive::<Padded>(length + 5, previous, 2)?;
        assert_eq!(comm.receive::<Padded>(previous, 1)?, data(previous, length));
        let mut room = data(0, 5);
        assert_eq!(comm.receive_into(&mut room, previous, 1)?, 3);
        assert_eq!(room[..3], data(previous, 3));
        assert_eq!(other.receive::<Padded>(previous, 1)?, data(99, 2));
        sends.into_iter().try_for_each(|send| send.wait().map(drop))?;
        comm.send(&data(rank, length), next, 2)?;
        while !late.test()? {
            std::thread::yield_now();
        }
        assert_eq!(late.wait()?, data(previous, length));
    }
    drop(comm.start_receive::<u8>(1, previous, 3)?);
    assert_eq!(comm.shift(&data(rank, rank), 2)?, rank.checked_sub(2).map(|from| data(from, from)));
    assert_eq!(comm.shift(&[rank], -1)?, (rank + 1 < size).then(|| vec![rank + 1]));
    assert_eq!(comm.rotate(&[rank], -1)?, [next]);
    comm.barrier()
}

fn movement(comm: &Comm) -> Result {
    let (rank, size) = (comm.rank(), comm.size());
    for length in [0, 1, 700] {
        let block = |rank: usize| (0..length).map(|i| (rank * 1000 + i) as u32).collect::<Vec<_>>();
        let ragged = |rank: usize| block(rank).repeat(rank % 3);
        let (blocks, raggeds): (Vec<_>, Vec<_>) =
            ((0..size).flat_map(block).collect(), (0..size).flat_map(ragged).collect());
        let counts: Vec<_> = (0..size).map(|rank| ragged(rank).len()).collect();
        for root in 0..size {
            let on_root = |data: &[u32]| if rank == root { data.to_vec() } else { Vec::new() };
            let mut data = block(rank);
            comm.broadcast(&mut data, root)?;
            assert_eq!(data, block(root));
            assert_eq!(comm.broadcastv(&ragged(rank), root)?, ragged(root));
            assert_eq!(comm.gather(&block(rank), root)?, on_root(&blocks));
            assert_eq!(comm.gatherv(&ragged(rank), root)?.0, on_root(&raggeds));
            assert_eq!(comm.scatter(&on_root(&blocks), root)?, block(rank));
            assert_eq!(comm.scatterv(&on_root(&raggeds), &counts, root)?, ragged(rank));
        }
        assert_eq!(comm.allgather(&block(rank))?, blocks);
        assert_eq!(comm.allgatherv(&ragged(rank))?, (raggeds.clone(), counts.clone()));
        let pairs = |each: &dyn Fn(usize) -> usize| (0..size).flat_map(|peer| block(each(peer))).collect::<Vec<_>>();
        assert_eq!(comm.alltoall(&pairs(&|to| rank * size + to))?, pairs(&|from| from * size + rank));
        assert_eq!(comm.alltoallv(&raggeds, &counts)?, (ragged(rank).repeat(size), vec![counts[rank]; size]));
    }
    Ok(())
}

fn reductions(comm: &Comm) -> Result {
    let (rank, size) = (comm.rank(), comm.size());
    // Composing affine maps is associative, and does not commute.
    let compose = |a: [u64; 2], b: [u64; 2]| [a[0].wrapping_mul(b[0]), a[1].wrapping_mul(b[0]).wrapping_add(b[1])];
    let map = |rank: usize| [rank as u64 + 2, rank as u64 * 7 + 1];
    let composed = |ranks: usize| (0..ranks).map(map).reduce(compose);
    for root in 0..size {
        assert_eq!(comm.reduce(map(rank), compose, root)?, composed(size).filter(|_| rank == root));
        assert_eq!(comm.reduce(rank as i16, Max, root)?, (rank == root).then_some(size as i16 - 1));
    }
    assert_eq!(Some(comm.allreduce(map(rank), compose)?), composed(size));
    assert_eq!(Some(comm.scan(map(rank), compose)?), composed(rank + 1));
    assert_eq!(comm.exscan(map(rank), compose)?, composed(rank));
    assert_eq!(comm.allreduce(2.0f32, Product)?, 2f32.powi(size as i32));
    assert_eq!(comm.allreduce(-(rank as i64), Min)?, 1 - size as i64);
    assert_eq!(comm.allreduce(1u8, BitXor)?, size as u8 % 2);
    let mut wrapped = [0u8; 256];
    comm.allreduce_into(&[200; 256], &mut wrapped, Sum)?;
    assert_eq!(wrapped, [(200 * size) as u8; 256]);
    assert_eq!(comm.scan(rank, Sum)?, rank * (rank + 1) / 2);
    assert_eq!(comm.exscan(1.0, Sum)?, (rank > 0).then_some(rank as f64));
    for length in [0, 3000] {
        let (own, mut result): (Vec<_>, _) = ((rank..rank + length).collect(), vec![7; length]);
        comm.exscan_into(&own, &mut result, Max)?;
        assert!((0..length).all(|i| result[i] == if rank == 0 { 7 } else { i + rank - 1 }));
        comm.allreduce_into(&own, &mut result, Sum)?;
        assert!((0..length).all(|i| result[i] == size * i + size * (size - 1) / 2));
    }
    assert_eq!(comm.min_with_rank((rank / 2) as f64)?, (0.0, 0));
    assert_eq!(comm.max_with_rank(rank / 2)?, ((size - 1) / 2, (size - 1) / 2 * 2));
    assert_eq!(
        [comm.all(true)?, comm.all(rank > 0)?, comm.any(rank == size - 1)?, comm.any(false)?],
        [true, false, true, false]
    );
    assert_eq!([comm.all_same(&[1, 2])?, comm.all_same(&vec![0; rank])?], [true, size == 1]);
    Ok(())
}

fn sorts(comm: &Comm) -> Result {
    let (rank, size) = (comm.rank(), comm.size());
    let mut rng = SmallRng::seed_from_u64(rank as u64);
    let descending = |a: &Padded, b: &Padded| b.key.cmp(&a.key);
    for (length, keys) in
        [(0, 1), (1, 9), (rank % 3 * 40, 255), (usize::from(rank == size / 2) * 900, 4), (500, 1), (2000 + rank, 200)]
    {
        let data: Vec<_> =
            (0..length).map(|i| Padded { key: rng.random_range(0..keys), origin: (rank << 20 | i) as u64 }).collect();
        let whole = |part: &[Padded]| comm.allgatherv(part).map(|all| all.0);
        let mut expected = whole(&data)?;
        assert_eq!(comm.is_sorted_by(&data, descending)?, expected.is_sorted_by(|a, b| a.key >= b.key));
        let even = comm.redistribute(&data)?;
        assert_eq!((whole(&even)?, even.len()), (expected.clone(), (expected.len() + size - 1 - rank) / size));
        expected.sort_by(descending);

        let [mut stable, mut sample, mut bitonic] = [(); 3].map(|()| data.clone());
        comm.stable_sort_by(&mut stable, descending)?;
        assert_eq!(whole(&stable)?, expected);
        comm.sort_by(&mut sample, descending)?;
        comm.bitonic_sort_by(&mut bitonic, descending)?;
        for part in [sample, bitonic] {
            let mut all = whole(&part)?;
            assert!(comm.is_sorted_by(&part, descending)? && all.is_sorted_by(|a, b| a.key >= b.key));
            all.sort_by(|a, b| descending(a, b).then(a.origin.cmp(&b.origin)));
            assert_eq!(all, expected);
        }
        comm.unique_by(&mut stable, |a, b| a.key == b.key)?;
        expected.dedup_by_key(|element| element.key);
        assert_eq!(whole(&stable)?, expected);
    }
    assert_eq!(comm.is_sorted_by(&[size - rank], Ord::cmp)?, size == 1);
    Ok(())
}

fn nodes(comm: &Comm) -> Result {
    let (rank, size) = (comm.rank(), comm.size());
    assert_eq!(Hybrid::new(comm)?.ranks_per_node()?, size, "the tests run on one machine");
    let (hybrid, count) = (Hybrid::with_nodes(comm, 10 - rank % 3)?, size.min(3));
    assert_eq!((hybrid.node_count(), hybrid.local().rank()), (count, rank / 3));
    assert_eq!(hybrid.leaders().map(|leaders| (leaders.rank(), leaders.size())), (rank < 3).then_some((rank, count)));
    assert_eq!(hybrid.ranks_per_node().ok(), (size % count == 0).then_some(size / count));
    assert!(hybrid.to_string().starts_with(if size > 3 { "node 0: ranks 0 3" } else { "node 0: ranks 0\n" }));
    let mut seen = 0;
    for subset in hybrid.powers_of_two() {
        let (nodes, ranks, subset) = subset?;
        assert_eq!(
            subset.map(|subset| subset.allreduce(1, Sum)).transpose()?,
            (rank % 3 < nodes && rank / 3 < ranks).then_some(nodes * ranks)
        );
        seen += 1;
    }
    assert_eq!(seen, (count.ilog2() + 1) * ((size / count).ilog2() + 1));
    Ok(())
}

fn layouts(comm: &Comm) -> Result {
    let number = Datatype::from(Primitive::Float(8));
    let grid: Vec<f64> = (0..12).map(f64::from).collect();
    let column = number.subarray(&[(3, 0..3), (4, 1..2)], Order::RowMajor)?;
    let dealt = number.darray(&[Distribution { size: 7, block: 2, ranks: 2, rank: 1 }], Order::RowMajor)?;
    assert_eq!(column.pack(&grid)?, number.vector(3, 1, 4).pack(&grid[1..])?);
    assert!(column.pack(&grid[..9]).is_err());
    if comm.size() > 1 && comm.rank() == 0 {
        comm.send_with(&grid, &column, 1, 5)?;
    } else if comm.rank() == 1 {
        let mut row = [0.0; 7];
        comm.receive_with(&mut row, &dealt, 0, 5)?;
        assert_eq!(row, [0.0, 0.0, 1.0, 5.0, 0.0, 0.0, 9.0]);
    }
    Ok(())
}

fn misuse(comm: &Comm) -> Result {
    let refused = |result: Result| assert!(matches!(result, Err(Error::Usage(_))), "{result:?}");
    refused(comm.send(&[0], comm.size(), 0));
    refused(comm.send(&[0], 0, 40_000));
    refused(comm.broadcast(&mut [0], comm.size()));
    refused(comm.allgather_into(&[0], &mut []));
    refused(comm.alltoallv(&[0], &vec![2; comm.size()]).map(drop));
    refused(comm.allreduce_into(&[0], &mut [0, 0], Sum));
    Ok(())
}

/// A message and a collective past 2^31 bytes, on two ranks.
pub fn long_messages(comm: &Comm) -> Result {
    const LENGTH: usize = (1 << 28) + 5;
    let marks = [0, LENGTH / 2, LENGTH - 1];
    let mut data = vec![0u64; LENGTH];
    if comm.rank() == 0 {
        marks.iter().for_each(|&mark| data[mark] = 1);
        comm.send(&data, 1, 0)?;
        marks.iter().for_each(|&mark| data[mark] = 2);
    } else {
        assert_eq!(comm.receive_into(&mut data, 0, 0)?, LENGTH);
        assert_eq!(marks.map(|mark| data[mark]), [1; 3]);
    }
    comm.broadcast(&mut data, 0)?;
    assert_eq!(marks.map(|mark| data[mark]), [2; 3]);
    Ok(())
}
