//! Gives a slot to each register, constant and variable address of a kernel.

use std::collections::HashMap;

use crate::instruction::SPECIAL_REGISTERS;
use crate::registers::Slot;
use crate::syntax::{self, Variable};

const POISON: u64 = 0xDEAD_BEEF_DEAD_BEEF;

pub struct Scope {
    pub initial_slots: Vec<u64>,
    pub labels: HashMap<String, usize>,
    registers: HashMap<String, Slot>,
    read_only: HashMap<String, Slot>,
}

impl Scope {
    pub fn new() -> Self {
        let axes = |name| ["x", "y", "z"].map(|axis| format!("{name}.{axis}"));
        let read_only: HashMap<_, _> = SPECIAL_REGISTERS.iter().flat_map(axes).zip(0..).collect();
        let mut scope = Self {
            initial_slots: vec![0; read_only.len()],
            labels: HashMap::new(),
            registers: HashMap::new(),
            read_only,
        };
        // PTX's name for a result that nobody wants.
        scope.add_register("_".into());
        scope
    }

    /// Takes a list such as `a, %r<4>`.
    pub fn declare_registers(&mut self, names: &str) -> Option<()> {
        for name in syntax::operands(names) {
            let Some((prefix, count)) = name.split_once('<') else {
                self.add_register(name.into());
                continue;
            };
            for index in 0..count.strip_suffix('>')?.parse::<u32>().ok()? {
                self.add_register(format!("{prefix}{index}"));
            }
        }
        Some(())
    }

    /// Places `variable` in a space that is `size` bytes so far, and returns its address.
    pub fn declare_variable(&mut self, variable: &Variable, size: &mut usize) -> usize {
        let address = size.next_multiple_of(variable.alignment.max(1));
        *size = address + variable.size;
        self.add_constant(variable.name, address as u64);
        address
    }

    pub fn destination(&self, operand: &str) -> Result<Slot, String> {
        self.registers.get(operand).copied().ok_or_else(|| format!("{operand} is no register"))
    }

    pub fn source(&mut self, operand: &str) -> Result<Slot, String> {
        if let Some(&slot) = self.registers.get(operand).or(self.read_only.get(operand)) {
            return Ok(slot);
        }
        let value = syntax::literal(operand).ok_or_else(|| format!("unknown operand {operand}"))?;
        Ok(self.add_constant(operand, value))
    }

    fn add_register(&mut self, name: String) {
        self.registers.insert(name, self.initial_slots.len());
        self.initial_slots.push(POISON);
    }

    fn add_constant(&mut self, name: &str, value: u64) -> Slot {
        let slot = self.initial_slots.len();
        self.read_only.insert(name.into(), slot);
        self.initial_slots.push(value);
        slot
    }
}
