//! What the bytes of a buffer's element mean.

use std::any::TypeId;
use std::fmt;
use std::ops::Range;

use crate::{Element, Number};

/// Numbers of one kind, side by side within an element.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    /// It is empty if the element is no record.
    pub name: String,
    pub offset: usize,
    pub number: Number,
    pub count: usize,
}

impl Field {
    /// Its bytes within an element.
    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.count * self.number.size()
    }
}

/// The type of a buffer's elements. Bytes that lie in no field are padding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ElementType {
    pub size: usize,
    pub fields: Vec<Field>,
}

/// Whether `T` is `N`, or a short array of it.
fn is_made_of<T: 'static, N: 'static>() -> bool {
    let arrays = [
        TypeId::of::<N>(),
        TypeId::of::<[N; 1]>(),
        TypeId::of::<[N; 2]>(),
        TypeId::of::<[N; 3]>(),
        TypeId::of::<[N; 4]>(),
        TypeId::of::<[N; 5]>(),
        TypeId::of::<[N; 6]>(),
        TypeId::of::<[N; 7]>(),
        TypeId::of::<[N; 8]>(),
        TypeId::of::<[N; 9]>(),
    ];
    arrays.contains(&TypeId::of::<T>())
}

impl ElementType {
    /// `count` numbers of one kind: 2 for a complex number.
    pub fn plain(number: Number, count: usize) -> Self {
        Self { size: number.size() * count, fields: vec![Field { name: String::new(), offset: 0, number, count }] }
    }

    pub fn of<T: Element>() -> Self {
        let known = [
            (is_made_of::<T, f64>(), Number::F64),
            (is_made_of::<T, f32>(), Number::F32),
            (is_made_of::<T, i64>(), Number::Signed(8)),
            (is_made_of::<T, i32>(), Number::Signed(4)),
            (is_made_of::<T, u64>(), Number::Unsigned(8)),
            (is_made_of::<T, u32>(), Number::Unsigned(4)),
        ];
        match known.into_iter().find(|&(fits, _)| fits) {
            Some((_, number)) => Self::plain(number, size_of::<T>() / number.size()),
            None => Self::plain(Number::Bytes(size_of::<T>()), 1),
        }
    }

    /// Adds a field. The first one takes the place of what the element was thought to be.
    pub fn add_field(&mut self, name: &str, offset: usize, number: Number, count: usize) -> Result<(), String> {
        let end = number.size().checked_mul(count).and_then(|bytes| bytes.checked_add(offset));
        if name.is_empty() || number.size() == 0 {
            return Err("it needs a name, and a type that is not empty".into());
        }
        if end.is_none_or(|end| end > self.size) {
            return Err(format!(
                "{count} of {number} from byte {offset} on do not fit an element of {} bytes",
                self.size
            ));
        }
        self.fields.retain(|field| !field.name.is_empty());
        self.fields.push(Field { name: name.into(), offset, number, count });
        Ok(())
    }

    /// Where each number of `field` begins, in a buffer of `bytes` bytes.
    pub fn places(&self, field: &Field, bytes: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        let (within, step) = (field.range(), field.number.size().max(1));
        (0..bytes)
            .step_by(self.size.max(1))
            .flat_map(move |start| (start + within.start..start + within.end).step_by(step))
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers = |field: &Field| match field.count {
            1 => field.number.to_string(),
            count => format!("{count} x {}", field.number),
        };
        match &self.fields[..] {
            [field] if field.name.is_empty() => write!(f, "{}", numbers(field)),
            fields => {
                let fields = Vec::from_iter(fields.iter().map(|field| format!("{}: {}", field.name, numbers(field))));
                write!(f, "{{{}}}", fields.join(", "))
            }
        }
    }
}
