/* The board has more, but the firmware has to fit a small part. */
MEMORY {
  flash (rx) : ORIGIN = 0x00000000, LENGTH = 64K
  ram (rw) : ORIGIN = 0x20000000, LENGTH = 32K
}
ENTRY(reset)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text* .rodata*) } > flash
  .ARM.exidx : { *(.ARM.exidx*) } > flash
  .data : ALIGN(8) { data_start = .; *(.data*) . = ALIGN(8); data_end = .; } > ram AT > flash
  .bss : { *(.bss* COMMON) . = ALIGN(8); bss_end = .; } > ram
  .init_array : { KEEP(*(.init_array*)) } > flash
  ASSERT(SIZEOF(.init_array) == 0, "the start-up code runs no constructors")
  data_source = LOADADDR(.data);
  stack_top = ORIGIN(ram) + LENGTH(ram);
}
