//! Generates a problem's GEMM as a header of device functions that the caller's own kernels can call.

use kernels::header::Signature;
use kernels::problem::{Error, Language, Plan, Product, ReduceKind, Repack, Result, StoreKind, Target, require};
use kernels::{generate, registry};

use super::expr::Pairs;
use super::problem::Problem;
use super::validate::Machine;
use crate::planner::{self, Choice};

const MAX_NAME: usize = 64;
/// The words that cannot name a namespace in C++.
const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t \
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue \
    decltype default defined delete do double dynamic_cast else enum explicit export extern false float for friend goto \
    if inline int long main mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected \
    public register reinterpret_cast requires return short signed sizeof static static_assert static_cast std struct \
    switch template this thread_local throw true try typedef typeid typename union unsigned using virtual void \
    volatile wchar_t while xor xor_eq";

/// A GEMM as a CUDA C++ or OpenCL C header. [`emit_header`] makes one.
#[derive(Clone, Debug)]
pub struct Header {
    plan: Plan,
    threads: u32,
    shared_bytes: u32,
    text: String,
}

impl Header {
    /// The complete plan.
    pub fn plan(&self) -> Plan {
        self.plan
    }

    /// The threads that a block must have to call the header's functions.
    pub fn threads(&self) -> u32 {
        self.threads
    }

    /// The bytes of shared memory that such a block needs.
    pub fn shared_bytes(&self) -> u32 {
        self.shared_bytes
    }

    /// The header, which includes no other.
    pub fn text(&self) -> &str {
        &self.text
    }
}

/// Prints a header whose functions multiply inside the caller's own kernels. It needs no device, so a build script can
/// call it. `docs/device-side.md` describes those functions.
///
/// `problem` is a sample. The header keeps its types, layouts, alignment and epilogue, and its plan suits its sizes;
/// but sizes, leading dimensions, alpha and beta are arguments. `name` is the namespace in CUDA, and the prefix in
/// OpenCL.
///
/// ```
/// use anygemm::{DType, Plan, Problem, Target};
///
/// let problem = Problem::new(DType::F16, [1024, 1024], [1024, 1024]).scaled();
/// let header = anygemm::emit_header("project", &problem, Target::Sm80, Plan::default())?;
/// assert!(header.text().contains("namespace project"));
/// assert!(header.text().contains(&format!("constexpr int threads = {};", header.threads())));
/// # Ok::<(), anygemm::Error>(())
/// ```
pub fn emit_header(name: &str, problem: &Problem, target: Target, plan: Plan) -> Result<Header> {
    check_name(name)?;
    if registry::typical(target).capabilities.language == Language::Spirv {
        return Err(Error::unsupported(format!(
            "a header is CUDA C++ or OpenCL C, but {target} takes SPIR-V: choose another target, or emit the kernels"
        )));
    }
    plan.check().map_err(Error::invalid)?;
    let machine = Machine { is_header: true, ..Machine::typical(target) };
    let (lowered, product) = (problem.request.lower()?, problem.validate_for(machine)?);
    check_sample(&product)?;
    let choice = choose(&product, target, plan)?;
    let interleaved = lowered.pairs == Some(Pairs::Interleaved);
    let signature = Signature::new(&product, &choice.spec, &lowered.scalars, lowered.terms, interleaved)
        .map_err(Error::unsupported)?;
    let (kernel, text) = generate::header(name, &signature);
    Ok(Header { plan: choice.plan(), threads: kernel.threads, shared_bytes: kernel.shared_bytes, text })
}

fn check_name(name: &str) -> Result<()> {
    require!(name.len() <= MAX_NAME, "the header's name has {} bytes, but the most is {MAX_NAME}", name.len());
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    require!(
        name.starts_with(|first: char| first.is_ascii_alphabetic()) && name.split('_').all(is_word),
        "the header's name is {name:?}: start with a letter, and use letters and digits with single underscores between"
    );
    require!(
        RESERVED.split(' ').all(|word| word != name),
        "the header's name is {name:?}, which C++ reserves: choose another"
    );
    Ok(())
}

fn check_sample(product: &Product) -> Result<()> {
    let ([outer, batch, ..], [m, n, k], halves) = (product.shape, product.sizes(), product.graph.halves() as usize);
    require!(
        m.min(n).min(k) > 1 && product.batch() > 0,
        "the problem is {m}×{}×{k} with a batch of {}, which leaves its layouts open: emit the header for at least \
         2×{}×2, and call it with any sizes",
        n * halves,
        product.batch(),
        2 * halves
    );
    require!(
        product.a.shape[2] > 1,
        "A's table has fewer than 2 rows, which leaves its layout open: emit it with more"
    );
    let refusal = match () {
        _ if outer > 1 => format!("the batch is {outer}×{batch}, but a header has one batch axis: join the two"),
        _ if product.method.sparse.is_some() => "a header takes no sparse operand: multiply it from the host".into(),
        _ if product.encodings() != [None; 2] => {
            "a header takes no quantised operand: multiply it from the host".into()
        }
        _ if product.method.triangle.is_some() => "a header takes no triangle: skip tiles in your own kernel".into(),
        _ if product.invariant => {
            "a header has one plan for all sizes, and need not match the host's bits: leave out batch invariance".into()
        }
        _ => return Ok(()),
    };
    Err(Error::unsupported(refusal))
}

/// The best plan that is a single kernel, and whose launch needs only threads and shared memory.
fn choose(product: &Product, target: Target, plan: Plan) -> Result<Choice> {
    let chip = registry::typical(target);
    let fixed = restrict(plan)?;
    let with = |copy| planner::choose(product, &chip, Plan { copy: plan.copy.or(Some(copy)), ..fixed });
    let attempts = registry::copies(target).filter(|copy| copy.is_by_threads).map(|copy| with(copy.kind));
    let chosen = attempts.reduce(Result::or).expect("every target has a copy by threads");
    let needed = match chosen {
        Ok(choice) if choice.spec.passes().count() == 1 => return Ok(choice),
        Ok(choice) => choice,
        Err(error) => match planner::choose(product, &chip, plan) {
            Ok(choice) if choice.spec.passes().count() == 1 && plan != Plan::default() => return Err(error),
            free => free?,
        },
    };
    let kernels: Vec<_> = needed.spec.passes().map(|pass| pass.name()).collect();
    let what =
        if kernels.len() > 1 { format!("the kernels {}", kernels.join(", ")) } else { needed.plan().to_string() };
    Err(Error::unsupported(format!(
        "{ONE_KERNEL}, but on {target} this problem takes {what}: simplify it, or multiply it from the host"
    )))
}

const ONE_KERNEL: &str = "a header is one kernel with no workspace, TMA or cluster";

/// Fixes the plan fields for which a header supports only one value.
fn restrict(plan: Plan) -> Result<Plan> {
    let fixed = Plan {
        emulate: Some(false),
        mma: plan.mma.filter(|&mma| !registry::mma(mma).is_asynchronous()),
        copy: plan.copy.filter(|&copy| registry::copy(copy).is_by_threads),
        teams: Some(1),
        cluster: Some([1, 1]),
        persistent: Some(false),
        store: plan.store.filter(|store| matches!(store, StoreKind::Direct | StoreKind::Shared)),
        split: Some(1),
        reduce: Some(ReduceKind::Tile),
        repack: Some(Repack::None),
        stream: Some(0),
        overlap: Some(false),
        ..plan
    };
    match plan.first_field_not_in(fixed) {
        Some(field) => {
            Err(Error::unsupported(format!("{ONE_KERNEL}, so its plan cannot have {field}: leave that out")))
        }
        None => Ok(fixed),
    }
}
