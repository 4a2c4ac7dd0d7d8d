package shardflight;

import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;

/**
 * The fields that are taken out of a mapping, since their type comes from another engine, or from a module that the
 * kernel lacks. Asking for one of them fails.
 */
final class LeftOutFields {
    private final Set<String> paths = new HashSet<>();
    private final Set<String> passedThrough = new HashSet<>();

    /** Takes them out of the mapping, with their aliases. `isKnown` is asked of each field's options. */
    LeftOutFields(Map<?, ?> mapping, Predicate<Map<?, ?>> isKnown) {
        // These need scripts, and hide any mapped field of their name.
        if (mapping.remove("runtime") instanceof Map<?, ?> runtime) {
            runtime.keySet().forEach(name -> paths.add((String) name));
        }
        leaveOut(mapping, "", field -> field.containsKey("shardflight_foreign") || !isKnown.test(field));
        leaveOut(mapping, "", field -> "alias".equals(field.get("type")) && paths.contains(field.get("path")));
    }

    static String typeOf(Map<?, ?> field) {
        return field.get("type") instanceof String type ? type : "object";
    }

    boolean isEmpty() {
        return paths.isEmpty();
    }

    void refuseName(String name) {
        refuse(path -> name.equals(path) || name.startsWith(path + "."));
    }

    void refuse(Predicate<String> isAskedFor) {
        for (String path : paths) {
            if (isAskedFor.test(path)) {
                throw lacking(path);
            }
        }
    }

    /** No exception, since a lenient query would pass over the field and match too little. */
    static LinkageError lacking(String path) {
        return new LinkageError("the kernel lacks the module for the type of the field [" + path + "]");
    }

    /** Takes the unwanted fields below `parent` out of it, at any depth. */
    private void leaveOut(Map<?, ?> parent, String prefix, Predicate<Map<?, ?>> isUnwanted) {
        if (typeOf(parent).equals("passthrough")) {
            passedThrough.add(prefix);
        }
        for (String key : new String[] {"properties", "fields"}) {
            if (parent.get(key) instanceof Map<?, ?> children) {
                children.entrySet().removeIf(child -> {
                    String path = prefix + child.getKey();
                    Map<?, ?> field = (Map<?, ?>) child.getValue();
                    boolean goes = isUnwanted.test(field);
                    leaveOut(field, path + ".", goes ? any -> true : isUnwanted);
                    if (goes) {
                        paths.add(path);
                        // The fields of such an object are also known by their own names.
                        passedThrough.stream().filter(path::startsWith).forEach(own -> paths.add(path.substring(own.length())));
                    }
                    return goes;
                });
            }
        }
    }
}
