//! How a value of the governor becomes a protobuf field and back, and the macros that pair up whole types.
//!
//! The macros build each side with an exhaustive literal or `match`, so a field or variant that only one side has
//! does not compile.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use sluice_governor::{Span, Time};
use smallvec::SmallVec;

use crate::Malformed;

/// A value that travels as a `W`.
pub(crate) trait Field<W>: Sized {
    fn put(&self) -> W;
    fn take(wire: W) -> Result<Self, Malformed>;
}

macro_rules! field {
    ($own:ty as $wire:ty, |$value:ident| $put:expr, |$sent:ident| $take:expr) => {
        impl Field<$wire> for $own {
            fn put(&self) -> $wire {
                let $value = self;
                $put
            }

            fn take($sent: $wire) -> Result<Self, Malformed> {
                $take
            }
        }
    };
}

field!(bool as bool, |value| *value, |wire| Ok(wire));
field!(u32 as u32, |value| *value, |wire| Ok(wire));
field!(u64 as u64, |value| *value, |wire| Ok(wire));
field!(i64 as i64, |value| *value, |wire| Ok(wire));
field!(u8 as u32, |value| (*value).into(), |wire| wire.try_into().map_err(|_| Malformed::Field("priority")));
field!(f64 as f64, |value| *value, |wire| wire.is_finite().then_some(wire).ok_or(Malformed::Field("fraction")));
field!(Time as u64, |time| time.0, |wire| Ok(Time(wire)));
field!(Span as u64, |span| span.0, |wire| Ok(Span(wire)));
field!(String as String, |text| text.clone(), |wire| Ok(wire));
field!(Arc<str> as String, |text| String::from(&**text), |wire| Ok(wire.into()));

impl<T: Field<W>, W> Field<Option<W>> for Option<T> {
    fn put(&self) -> Option<W> {
        self.as_ref().map(T::put)
    }

    fn take(wire: Option<W>) -> Result<Self, Malformed> {
        wire.map(T::take).transpose()
    }
}

impl<T: Field<W>, W> Field<Vec<W>> for Vec<T> {
    fn put(&self) -> Vec<W> {
        self.iter().map(T::put).collect()
    }

    fn take(wire: Vec<W>) -> Result<Self, Malformed> {
        wire.into_iter().map(T::take).collect()
    }
}

impl<T: Field<W>, W, const N: usize> Field<Vec<W>> for SmallVec<T, N> {
    fn put(&self) -> Vec<W> {
        self.iter().map(Field::put).collect()
    }

    fn take(wire: Vec<W>) -> Result<Self, Malformed> {
        wire.into_iter().map(Field::take).collect()
    }
}

impl<K: Clone + Eq + Hash, V: Clone, W> Field<Vec<W>> for HashMap<K, V>
where
    (K, V): Field<W>,
{
    fn put(&self) -> Vec<W> {
        self.iter().map(|(key, value)| (key.clone(), value.clone()).put()).collect()
    }

    fn take(wire: Vec<W>) -> Result<Self, Malformed> {
        let sent = wire.len();
        let map: Self = wire.into_iter().map(Field::take).collect::<Result<_, _>>()?;
        if map.len() == sent { Ok(map) } else { Err(Malformed::Field("set of distinct rows")) }
    }
}

/// Given the conversions between a type and the message of its name, lets it be a field, required or not.
macro_rules! twin {
    ($name:ident) => {
        impl Twin for $name {
            type Message = v1::$name;
        }
        field!($name as v1::$name, |value| value.into(), |wire| wire.try_into());
        field!($name as Option<v1::$name>, |value| Some(value.into()), |wire| wire
            .ok_or(Malformed::Field(stringify!($name)))?
            .try_into());
    };
}

/// Structs whose message has the same name and fields.
macro_rules! structs {
    ($($name:ident { $($field:ident),* })*) => {$(
        impl From<&$name> for v1::$name {
            fn from(value: &$name) -> Self {
                Self { $($field: Field::put(&value.$field)),* }
            }
        }

        impl TryFrom<v1::$name> for $name {
            type Error = Malformed;

            fn try_from(wire: v1::$name) -> Result<Self, Malformed> {
                Ok(Self { $($field: Field::take(wire.$field)?),* })
            }
        }

        twin!($name);
    )*};
}

/// Enums without data whose protobuf enum has the same name and variants.
macro_rules! enums {
    ($($name:ident { $($variant:ident),* })*) => {$(
        field!(
            $name as i32,
            |value| match value {
                $($name::$variant => v1::$name::$variant.into()),*
            },
            |wire| match v1::$name::try_from(wire) {
                $(Ok(v1::$name::$variant) => Ok($name::$variant),)*
                Ok(v1::$name::Unspecified) | Err(_) => Err(Malformed::Field(stringify!($name))),
            }
        );
    )*};
}

/// Enums with data whose message is one `oneof kind`, which prost puts in `$module`.
macro_rules! oneofs {
    ($($name:ident in $module:ident {
        empty: $($empty:ident),*;
        value: $($value:ident),*;
        $(fields: $record:ident { $($field:ident),* };)?
    })*) => {$(
        impl From<&$name> for v1::$name {
            fn from(value: &$name) -> Self {
                use v1::$module::Kind;
                let kind = match value {
                    $($name::$empty => Kind::$empty(v1::Empty {}),)*
                    $($name::$value(value) => Kind::$value(Field::put(value)),)*
                    $($name::$record { $($field),* } => Kind::$record(v1::$record { $($field: Field::put($field)),* }),)?
                };
                Self { kind: Some(kind) }
            }
        }

        impl TryFrom<v1::$name> for $name {
            type Error = Malformed;

            fn try_from(wire: v1::$name) -> Result<Self, Malformed> {
                use v1::$module::Kind;
                Ok(match wire.kind.ok_or(Malformed::Field(stringify!($name)))? {
                    $(Kind::$empty(_) => $name::$empty,)*
                    $(Kind::$value(wire) => $name::$value(Field::take(wire)?),)*
                    $(Kind::$record(wire) => $name::$record { $($field: Field::take(wire.$field)?),* },)?
                })
            }
        }

        twin!($name);
    )*};
}

/// Pairs that travel as a message of two fields.
macro_rules! pairs {
    ($($name:ident { $first:ident: $a:ty, $second:ident: $b:ty })*) => {$(
        field!(
            ($a, $b) as v1::$name,
            |pair| v1::$name { $first: Field::put(&pair.0), $second: Field::put(&pair.1) },
            |wire| Ok((Field::take(wire.$first)?, Field::take(wire.$second)?))
        );
    )*};
}
