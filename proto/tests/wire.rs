//! Random messages, drawn from the contract itself, survive the trip through the governor's types; junk never panics.

#![cfg(test)]

use std::fmt::Debug;

use fastrand::Rng;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value};
use sluice_governor::fleet::{Reply, Report, Ticket, Verdict, Withdrawal};
use sluice_governor::usage::{Labels, Note, Totals, UsageBatch};
use sluice_proto::{ADMIT, Malformed, RECORD, SERVICE, SYNC, Twin, WITHDRAW, decode, encode, v1};

fn contract() -> DescriptorPool {
    let mut compiler = protox::Compiler::new([env!("CARGO_MANIFEST_DIR")]).unwrap();
    compiler.open_file("sluice/v1/quota.proto").unwrap().descriptor_pool()
}

fn random_value(field: &FieldDescriptor, rng: &mut Rng) -> Value {
    let number = rng.u64(..) >> rng.u32(..64);
    match field.kind() {
        Kind::Bool => Value::Bool(rng.bool()),
        Kind::Double => Value::F64(rng.f64()),
        Kind::Uint32 if field.name() == "priority" => Value::U32(rng.u32(..256)),
        Kind::Uint32 => Value::U32(number as u32),
        Kind::Uint64 | Kind::Fixed64 => Value::U64(number),
        Kind::Sint64 => Value::I64(if rng.bool() { number as i64 } else { !number as i64 }),
        Kind::String => Value::String((0..rng.usize(1..12)).map(|_| rng.char(..)).collect()),
        Kind::Enum(names) => Value::EnumNumber(rng.i32(1..names.values().len() as i32)),
        Kind::Message(inner) => Value::Message(random_message(inner, rng)),
        other => panic!("no generator for {other:?}"),
    }
}

fn random_message(descriptor: MessageDescriptor, rng: &mut Rng) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    let chosen = descriptor.oneofs().find(|oneof| !oneof.is_synthetic()).and_then(|oneof| rng.choice(oneof.fields()));
    for field in chosen.map_or_else(|| descriptor.fields().collect(), |field| vec![field]) {
        if field.is_list() {
            let items = (0..rng.usize(..4)).map(|_| random_value(&field, rng)).collect();
            message.set_field(&field, Value::List(items));
        } else if !field.field_descriptor_proto().proto3_optional() || rng.bool() {
            message.set_field(&field, random_value(&field, rng));
        }
    }
    message
}

fn random_encodings(name: &str) -> impl Iterator<Item = Vec<u8>> + use<> {
    let descriptor = contract().get_message_by_name(&format!("sluice.v1.{name}")).unwrap();
    let mut rng = Rng::with_seed(7);
    (0..300).map(move |_| random_message(descriptor.clone(), &mut rng).encode_to_vec())
}

fn keeps_every_field<T: Twin<Message: PartialEq + Debug>>(name: &str) {
    for bytes in random_encodings(name) {
        let again = encode(&decode::<T>(&bytes).unwrap());
        assert_eq!(T::Message::decode(&*again).unwrap(), T::Message::decode(&*bytes).unwrap());
    }
}

fn survives_junk<T: Twin + PartialEq + Debug>(name: &str) {
    let mut rng = Rng::with_seed(11);
    let (mut read, mut refused) = (0, 0);
    for mut bytes in random_encodings(name) {
        while !bytes.is_empty() {
            let place = rng.usize(..bytes.len());
            match rng.u8(..4) {
                0 => bytes.truncate(place),
                1 => bytes.insert(place, rng.u8(..)),
                _ => bytes[place] = rng.u8(..),
            }
            match decode::<T>(&bytes) {
                Ok(value) => {
                    assert_eq!(decode::<T>(&encode(&value)).unwrap(), value);
                    read += 1;
                }
                Err(_) => refused += 1,
            }
        }
    }
    assert!(read > 0 && refused > 0, "{name}: {read} read, {refused} refused");
}

#[test]
fn every_field_makes_the_round_trip() {
    keeps_every_field::<Report>("Report");
    keeps_every_field::<Reply>("Reply");
    keeps_every_field::<Ticket>("Ticket");
    keeps_every_field::<Withdrawal>("Withdrawal");
    keeps_every_field::<Verdict>("Verdict");
    keeps_every_field::<Labels>("Labels");
    keeps_every_field::<Totals>("Totals");
    keeps_every_field::<Note>("Note");
}

#[test]
fn a_batch_keeps_its_rows_in_any_order() {
    for bytes in random_encodings("UsageBatch") {
        let batch = decode::<UsageBatch>(&bytes).unwrap();
        let [sent, again] = [bytes, encode(&batch)].map(|bytes| {
            let mut batch = v1::UsageBatch::decode(&*bytes).unwrap();
            let tally = batch.tally.as_mut().unwrap();
            tally.rows.sort_by_key(Message::encode_to_vec);
            tally.rollouts.sort_by_key(Message::encode_to_vec);
            batch
        });
        assert_eq!(again, sent);
    }
}

#[test]
fn junk_is_refused_or_read_consistently() {
    survives_junk::<Report>("Report");
    survives_junk::<Reply>("Reply");
    survives_junk::<Ticket>("Ticket");
    survives_junk::<Verdict>("Verdict");
    survives_junk::<UsageBatch>("UsageBatch");
}

#[test]
fn an_error_names_what_is_wrong() {
    let fault = |report| match Report::try_from(report) {
        Err(Malformed::Field(name)) => name,
        other => panic!("{other:?}"),
    };
    let valid = v1::Report { policy: Some(Default::default()), extent: 1, ..Default::default() };
    let debit = |priority, share| {
        let owners = vec![v1::Owner { party: 1, share }];
        let debit = v1::Debit { priority, owners, amounts: Some(Default::default()), ..Default::default() };
        v1::Report { debits: vec![debit], ..valid.clone() }
    };
    assert_eq!(fault(v1::Report { policy: None, ..valid.clone() }), "PolicyRef");
    assert_eq!(fault(v1::Report { extent: 0, ..valid.clone() }), "Extent");
    assert_eq!(fault(v1::Report { extent: 99, ..valid.clone() }), "Extent");
    assert_eq!(fault(debit(256, 0.5)), "priority");
    assert_eq!(fault(debit(1, f64::NAN)), "fraction");
}

#[test]
fn the_constants_name_the_contract() {
    let service = contract().get_service_by_name(SERVICE).unwrap();
    let methods: Vec<_> = service.methods().map(|method| method.name().to_owned()).collect();
    assert_eq!(methods, [SYNC, ADMIT, WITHDRAW, RECORD]);
}
