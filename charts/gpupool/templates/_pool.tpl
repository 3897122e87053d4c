{{/* The controller makes the GpuPool after Helm has finished, so its values are checked here, by the CRD's schema. */}}
{{- define "gpupool.checkPool" -}}
{{- $pool := .Values.pool -}}
{{- include "gpupool.checkValue" (list "pool" $pool (.Files.Get "files/pool-schema.yaml" | fromYaml)) -}}
{{- if and $pool.driver.usePrecompiled (contains "." $pool.driver.version) -}}
{{- fail "pool.driver.version must be a driver branch, such as \"580\", when usePrecompiled is true" -}}
{{- end -}}
{{- if and (dig "licensing" "secretName" "" $pool.driver) (dig "licensing" "configMapName" "" $pool.driver) -}}
{{- fail "pool.driver.licensing: give secretName or configMapName, not both" -}}
{{- end -}}
{{- range dig "daemonsets" "tolerations" list $pool -}}
{{- if ternary (not (empty .value)) (empty .key) (eq (.operator | default "") "Exists") -}}
{{- fail "pool.daemonsets.tolerations: operator Exists takes no value, and any other needs a key" -}}
{{- end -}}
{{- end -}}
{{- end }}

{{- define "gpupool.checkValue" -}}
{{- $path := index . 0 }}{{ $value := index . 1 }}{{ $schema := index . 2 -}}
{{- $type := get (dict "map" "object" "slice" "array" "string" "string" "bool" "boolean") (kindOf $value) -}}
{{- if not $type }}{{ $type = ternary "integer" "number" (eq (float64 $value) (floor $value)) }}{{ end -}}
{{- $allowed := ternary (list $schema.type) (list "integer" "string") (hasKey $schema "type") -}}
{{- if kindIs "invalid" $value -}}
{{- else if not (has $type $allowed) -}}
{{- fail (printf "%s must be of type %s, not %s%s" $path (join " or " $allowed) $type (ternary ". Quote it, or use --set-string." "" (has "string" $allowed))) -}}
{{- else if eq $type "object" -}}
{{- range $key := $schema.required }}{{ if not (hasKey $value $key) }}{{ fail (printf "%s.%s is required" $path $key) }}{{ end }}{{ end -}}
{{- range $key, $inner := $value -}}
{{- $described := get ($schema.properties | default dict) $key | default $schema.additionalProperties -}}
{{- if not $described }}{{ fail (printf "%s.%s is not a field of the GpuPool. It has: %s" $path $key (keys $schema.properties | sortAlpha | join ", ")) }}{{ end -}}
{{- include "gpupool.checkValue" (list (print $path "." $key) $inner $described) -}}
{{- end -}}
{{- else if eq $type "array" -}}
{{- range $index, $inner := $value }}{{ include "gpupool.checkValue" (list (printf "%s[%d]" $path $index) $inner $schema.items) }}{{ end -}}
{{- else if and $schema.enum (not (has $value $schema.enum)) -}}
{{- fail (printf "%s must be one of: %s" $path (join ", " $schema.enum)) -}}
{{- else if eq $type "string" -}}
{{- if not (regexMatch ($schema.pattern | default "") $value) }}{{ fail (printf "%s must match %s" $path $schema.pattern) }}{{ end -}}
{{- if and $schema.maxLength (gt (len $value) (int $schema.maxLength)) }}{{ fail (printf "%s is too long" $path) }}{{ end -}}
{{- else if and (hasKey $schema "minimum") (lt (int64 $value) (int64 $schema.minimum)) -}}
{{- fail (printf "%s must be at least %d" $path (int64 $schema.minimum)) -}}
{{- else if and $schema.maximum (gt (int64 $value) (int64 $schema.maximum)) -}}
{{- fail (printf "%s must be at most %d" $path (int64 $schema.maximum)) -}}
{{- end -}}
{{- end }}
