{# Reads the table of a pass, whose lines are those of `ops.table`. A table may stop after its
   positions or its sequences. Its rows are then causal, live, and in their positions' cells. #}
{% macro entry(table, line, row) %}{{ table.name }}[{{ line * table.width }}u + {{ row }}]{% endmacro %}
{% macro position_of(table, row) %}{{ entry(table, 0, row) }}{% endmacro %}
{% macro sequence_of(table, row) %}{{ entry(table, 1, row) if table.rows > 1 else "0u" }}{% endmacro %}
{% macro cell_of(table, row) %}{{ entry(table, 2 if table.rows > 2 else 0, row) }}{% endmacro %}
{% macro is_live(table, row) %}{{ row ~ " < " ~ entry(table, 5, "0u") if table.rows > 2 and table.width > 1 else "true" }}{% endmacro %}

{# The row of the cache that holds `cell` of the sequence of `row`. With `pages`, that table says
   where each `ring` cells of a sequence lie. Without, each sequence has one ring of its own. #}
{% macro place(cache, ring, pages, table, row, cell) -%}
{% if pages is defined -%}
{{ pages.name }}[{{ sequence_of(table, row) }} * {{ pages.width }}u + ({{ cell }}) / {{ ring }}u] * {{ ring }}u + ({{ cell }}) % {{ ring }}u
{%- else -%}
{{ "%s * %du + " % (sequence_of(table, row), ring) if ring < cache.rows }}({{ cell }}) % {{ ring }}u
{%- endif %}
{%- endmacro %}
