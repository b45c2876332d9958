//! HLO text reads the same however it is spaced, and its signature can be written and read again.

use rawbuf::Code::InvalidArgument;
use rawbuf::internals::formats::Signature;

use crate::{accepted, pasted};

/// The input's first line is the name to look for, or empty for none. The rest is the text.
pub fn check(input: &[u8]) -> bool {
    let input = String::from_utf8_lossy(input);
    let (name, text) = input.split_once('\n').unwrap_or(("", &input));
    let name = Some(name).filter(|name| !name.is_empty());
    let read = Signature::from_hlo(text, name);
    for variant in [pasted(text), text.replace(' ', " \t\u{a0}")] {
        assert_eq!(Signature::from_hlo(&variant, name).ok(), read.clone().ok(), "{variant:?}");
    }
    accepted(read, &[InvalidArgument]).inspect(check_rewriting).is_some()
}

/// Writes a module whose entry computation and whose root both have this signature.
fn check_rewriting(signature: &Signature) {
    let mut text = "HloModule rewritten\nENTRY main {\n".to_owned();
    for (number, shape) in signature.inputs.iter().enumerate().rev() {
        text += &format!("  p{number} = {shape} parameter({number})\n");
    }
    let operands: Vec<String> = (0..signature.inputs.len()).map(|n| format!("p{n}")).collect();
    text += &format!("  ROOT root = {} custom-call({})\n}}", signature.result, operands.join(", "));
    for name in [None, Some("root")] {
        assert_eq!(Signature::from_hlo(&text, name).as_ref(), Ok(signature), "{text}");
    }
}
