//! Ops that run at once on arrays, with their kernels chosen ahead and no session in between.

use std::sync::Arc;

use super::cache::plan_bytes;
use super::run::describe;
use super::{Session, Tensor, Workspace};
use crate::backend::bindings::{Address, Arenas, Bindings, SCRATCH, UNPACKED, grow};
use crate::backend::executable::{Executable, Granularity};
use crate::backend::memory::{Array, BufferType, Memory};
use crate::error::{Result, ensure};
use crate::graph::{NodeId, Source, View, Window};
use crate::plan::{Location, Order, Value, ValueId};
use crate::process::{StandardFloats, interrupt};
use crate::tensor::Layout;

/// Up to this many bytes, an op keeps its own arenas.
const LIGHT: usize = 4 << 10;

/// How many times larger than its fellow operands one must be, for its packing to pay.
const WEIGHT_RATIO: usize = 4;

/// A graph with no weights or writes, for operands of fixed layouts on the host.
pub struct EagerOp {
    layouts: Vec<Layout>,
    form: Form,
}

enum Form {
    /// Of the operand that is the window's base.
    View(Window),
    Computed(Box<Computed>),
}

struct Computed {
    executable: Executable,
    /// By operand: its leaf, if the plan reads it.
    leaves: Vec<Option<ValueId>>,
    /// By entry of the graph key: where it is, and how an error names it.
    addresses: Vec<Address>,
    names: Vec<String>,
    /// During a call, the memory of the operands and then of the results.
    slots: Vec<Option<Arc<dyn Memory>>>,
    /// Each with its entry of the graph key.
    results: Vec<(ValueId, Arc<Layout>)>,
    /// Without this, it borrows a workspace's.
    own: Option<Arenas>,
}

impl Session {
    /// A node that stands for an operand of an [`EagerOp`], which lies as `layout` says.
    #[doc(hidden)] // For the Ruby gem; not part of the stable interface.
    pub fn eager_operand(&mut self, layout: &Layout) -> Result<Tensor> {
        let dtype = layout.dtype();
        if layout.is_dense() {
            return self.input(dtype, layout.shape());
        }
        let span = self.input(dtype, &[layout.span() / dtype.block_bytes() * dtype.block_len()])?;
        self.view(span, View::Layout(*layout))
    }

    /// The op from some [operands](Self::eager_operand) to `results`.
    #[doc(hidden)] // As `eager_operand`.
    pub fn eager_op(&mut self, operands: &[Tensor], results: &[Tensor]) -> Result<EagerOp> {
        self.infer_shapes();
        let window = |tensor| self.graph.window(self.node(tensor)?);
        let windows = operands.iter().map(|&x| window(x)).collect::<Result<Vec<_>>>()?;
        let (layouts, inputs): (_, Vec<_>) = windows.iter().map(|x| (x.layout, x.base)).unzip();
        if let [result] = *results
            && let seen = window(result)?
            && self.graph[self.node(result)?].op_and_operands().0.is_none()
            && let Some(base) = inputs.iter().position(|&input| input == seen.base)
        {
            return Ok(EagerOp { layouts, form: Form::View(Window { base, ..seen }) });
        }
        Ok(EagerOp { layouts, form: Form::Computed(Box::new(self.computed(&inputs, results)?)) })
    }

    fn computed(&mut self, inputs: &[NodeId], results: &[Tensor]) -> Result<Computed> {
        let roots = results.iter().map(|&x| self.as_result(x).and_then(|root| self.node(root)));
        let roots = roots.collect::<Result<Vec<_>>>()?;
        let (key, owners) = self.trace(&roots, Order::DepthFirst)?;
        let executable = self.compile(&key, Granularity::Whole)?;
        let tables = executable.plan.tables();
        let slot = |id: &NodeId| inputs.iter().chain(&roots).position(|own| own == id);
        let is_provided = |(id, value): (&NodeId, &Value)| {
            !matches!(value.location, Location::Leaf | Location::Pinned) || slot(id).is_some()
        };
        ensure!(
            self.buffer_type().is_host()
                && executable.mutated.is_empty()
                && inputs.iter().all(|&input| self.graph[input].source == Source::Input)
                && owners.iter().zip(&tables.values).all(is_provided),
            Argument,
            "an eager op runs on the host, and has no weight, pin or write; use a function"
        );
        let entry = |node: &NodeId| owners.iter().position(|id| id == node);
        let result = |at: ValueId| (at, Arc::new(Layout::dense(tables.values[at].ty)));
        let results = Vec::from_iter(roots.iter().filter_map(entry).map(result));
        let scratch = executable.prepacks.iter().map(|prepack| prepack.scratch_otherwise);
        let sizes = [tables.footprint.arenas[0], executable.scratch_bytes];
        let sizes = results.iter().map(|(_, layout)| layout.ty.bytes()).chain(sizes);
        let is_light = scratch.chain(sizes).all(|bytes| bytes <= LIGHT);
        let address = |id| Address::Slot { slot: slot(id).unwrap_or_default(), offset: 0 };
        Ok(Computed {
            leaves: inputs.iter().map(entry).collect(),
            addresses: owners.iter().map(address).collect(),
            names: owners.iter().map(|&id| describe(&self.graph, id)).collect(),
            slots: vec![None; inputs.len() + roots.len()],
            results,
            own: is_light.then(Arenas::default),
            executable,
        })
    }
}

impl EagerOp {
    /// As [`Session::work`].
    pub fn work(&self) -> u64 {
        match &self.form {
            Form::View(_) => 0,
            Form::Computed(computed) => computed.executable.work,
        }
    }

    /// About what it takes, with any arenas of its own.
    pub fn bytes(&self) -> usize {
        match &self.form {
            Form::View(_) => size_of::<Self>(),
            Form::Computed(computed) => plan_bytes(computed.names.len()) + 2 * LIGHT,
        }
    }

    /// Whether its result shares the memory of an operand, unless it is small.
    pub fn is_view(&self) -> bool {
        matches!(self.form, Form::View(_))
    }

    /// Whether a call may change what its workspace holds.
    pub fn uses_workspace(&self) -> bool {
        matches!(&self.form, Form::Computed(computed) if computed.own.is_none())
    }

    /// The results for these operands, which are read at one moment. It never unpacks one.
    pub fn call(&mut self, operands: &[&Array], workspace: &Workspace) -> Result<Vec<Array>> {
        ensure!(
            operands.iter().copied().map(Array::layout).eq(&self.layouts),
            Argument,
            "this eager op was made for operands of other layouts"
        );
        let computed = match &mut self.form {
            Form::View(window) => {
                return Ok(vec![operands[window.base].view(window.start(), window.layout)?]);
            }
            Form::Computed(computed) => computed,
        };
        let (host, is_light) = (BufferType::host(), computed.own.is_some());
        let mut arenas = computed.own.take().or_else(|| workspace.take(&host)).unwrap_or_default();
        let result = computed.run(operands, &mut arenas, is_light);
        computed.slots.fill(None);
        match is_light {
            true => computed.own.insert(arenas)[UNPACKED] = None,
            false => workspace.put(host, arenas),
        }
        result
    }
}

impl Computed {
    fn run(
        &mut self,
        operands: &[&Array],
        arenas: &mut Arenas,
        is_light: bool,
    ) -> Result<Vec<Array>> {
        let (host, _floats) = (BufferType::host(), StandardFloats::enter());
        self.snapshot(operands)?;
        if !is_light && self.prepack(operands)? {
            self.snapshot(operands)?;
        }
        self.executable.grow_arenas(arenas, &host)?;
        let scratch = self.executable.prepacks.iter().filter_map(|prepack| {
            let slot = self.slot(prepack.value);
            let found = self.slots[slot].as_deref()?.host()?.packed(&operands[slot].range());
            prepack.scratch(found.map(|(packing, _)| &**packing))
        });
        grow(&mut arenas[SCRATCH], scratch.max().unwrap_or(0), &host)?;
        for (entry, layout) in &self.results {
            let (slot, memory) = (self.slot(*entry), host.cached(layout.ty.bytes()));
            self.slots[slot] = Some(memory.map_err(|error| error.within(&self.names[*entry]))?);
        }

        let plan = self.executable.plan.clone();
        let (tables, addresses, slots) = (plan.tables(), &self.addresses, &mut self.slots);
        let mut bindings = Bindings::new(tables, addresses, slots, arenas);
        let outcome = self.executable.run(self.executable.parts(), &mut bindings);
        outcome.map_err(|error| match bindings.culprit() {
            Some(entry) => error.within(&self.names[entry]),
            None => error,
        })?;
        drop(bindings);

        let result = |(entry, layout): &(ValueId, Arc<Layout>)| {
            let memory = self.slots[self.slot(*entry)].clone()?;
            Some(Array::sharing(Arc::clone(layout), host.clone(), memory))
        };
        Ok(self.results.iter().filter_map(result).collect())
    }

    fn slot(&self, entry: ValueId) -> usize {
        let Address::Slot { slot, .. } = self.addresses[entry] else {
            unreachable!("it has no weight")
        };
        slot
    }

    /// Takes the operands' memory, again if one was written meanwhile.
    fn snapshot(&mut self, operands: &[&Array]) -> Result<()> {
        let writes = || operands.iter().copied().map(Array::version).fold(0, u64::wrapping_add);
        loop {
            let before = writes();
            for (slot, (leaf, operand)) in self.leaves.iter().zip(operands).enumerate() {
                if let Some(leaf) = *leaf {
                    self.slots[slot] = Some(operand.host_memory()?);
                    self.addresses[leaf] = Address::Slot { slot, offset: operand.start };
                }
            }
            if operands.len() < 2 || writes() == before {
                return Ok(());
            }
            interrupt::check()?;
        }
    }

    /// Offers packing to a plain operand that is a product's weights, and says whether there was one.
    fn prepack(&mut self, operands: &[&Array]) -> Result<bool> {
        let count = |operand: &Array| operand.layout().shape().elements();
        let (all, mut any) = (operands.iter().copied().map(count).sum::<usize>(), false);
        for prepack in &self.executable.prepacks {
            let slot = self.slot(prepack.value);
            let (operand, memory) = (operands[slot], self.slots[slot].as_deref());
            let is_large = count(operand) / WEIGHT_RATIO >= all - count(operand);
            let Some(host) = memory.and_then(<dyn Memory>::host).filter(|_| is_large) else {
                continue;
            };
            host.note_run(&operand.range(), false);
            if host.can_pack(&operand.range()) {
                // Memory that this op shared would be copied first.
                (self.slots[slot], any) = (None, true);
                operand.prepack(&prepack.packing)?;
            }
        }
        Ok(any)
    }
}

impl std::fmt::Debug for EagerOp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("EagerOp").field(&self.layouts).finish()
    }
}
